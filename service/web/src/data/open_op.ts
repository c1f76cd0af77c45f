// An open op is one entry of the browser's history, which closing it takes away again.
import { change, changed, route } from "./route";

/** Opens the op's details over the present view, on one worker if given. */
export function opLink(name: string, worker?: string): string {
  return changed({ op: name, op_worker: worker });
}

interface Entry {
  /** The fragment of the entry before. */
  from?: string;
}

// A new entry has no state. The first gets one, so that a return to it is not taken for new.
if (!history.state) history.replaceState({}, "");
addEventListener("hashchange", ({ oldURL }) => {
  if (history.state || !route.value.op) return;
  history.replaceState({ from: new URL(oldURL).hash } satisfies Entry, "");
});

export function closeOp(): void {
  const closed = { op: undefined, op_worker: undefined };
  if ((history.state as Entry | null)?.from === changed(closed)) history.back();
  else change(closed, "replace");
}
