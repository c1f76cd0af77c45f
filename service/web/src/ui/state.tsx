import type { RunState } from "../data/protos";
import { hinted } from "./hint";

/** Each state's title, tone and meaning. A pushed file has none. */
const STATES: Partial<Record<RunState, [string, "good" | "warn" | "bad" | "", string]>> = {
  RUN_STATE_RUNNING: ["Running", "good", "Its heartbeats arrive."],
  RUN_STATE_HUNG: ["Hung", "bad", "It is alive, and its step has stood still for too long."],
  RUN_STATE_FINISHED: ["Finished", "", "It ended normally."],
  RUN_STATE_FAILED: ["Failed", "bad", "It ended with an exception or an error status."],
  RUN_STATE_KILLED: ["Killed", "bad", "A signal ended it."],
  RUN_STATE_SILENT: ["Silent", "warn", "Its heartbeats stopped without an ending."],
};

/** Empty without a state. */
export function stateName(state: RunState): string {
  return STATES[state]?.[0].toLowerCase() ?? "";
}

export function isTroubled(state: RunState): boolean {
  return ["warn", "bad"].includes(STATES[state]?.[1] ?? "");
}

export function StateBadge({ state }: { state: RunState }) {
  const [title, tone = "", hint] = STATES[state] ?? [];
  if (!title) return null;
  return (
    <span class={`badge state ${tone}`} {...hinted(hint)}>
      {title}
    </span>
  );
}
