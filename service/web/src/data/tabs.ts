// A view's settings, such as its search or its base, outlast a visit to another view or run.
import { href, type Route, route, subjectOf } from "./route";

/** What is open at the moment, and would mean something else later or in another run. */
const PASSING: Route = {
  op: undefined,
  op_worker: undefined,
  attempt: undefined,
  step: undefined,
  until: undefined,
  base_step: undefined,
  workers: undefined,
  event: undefined,
};

/** These search the names of ops, so one search serves them all. */
const SEARCHING_OPS = ["ops", "flame"];

const lastSeen = new Map<string | undefined, Route>();
const remember = () => lastSeen.set(route.value.view, route.value);
remember();
route.subscribe(remember);

/** The settings of `from` that make sense for `run`. */
function settingsFor(from: Route, run?: string): Route {
  const baseless = { base: undefined, base_from: undefined, base_to: undefined };
  return { ...from, ...PASSING, ...(from.run !== run && baseless) };
}

/** A link to a view as it was left, of the steps that are chosen now. */
export function tabLink(view: string): string {
  const now = route.value;
  const last = lastSeen.get(view);
  const sharesSearch =
    !now.regex && [view, now.view].every((id) => SEARCHING_OPS.includes(id ?? ""));
  return href({
    ...(last && last.model === now.model && settingsFor(last, now.run)),
    ...(sharesSearch && now.search && { search: now.search, regex: undefined }),
    ...subjectOf(now),
    view,
    live: now.live,
  });
}

/** A link to this view of another run, which has workers and times of its own. */
export function runLink(run: string): string {
  const { model, warmup } = route.value;
  return href({ ...settingsFor(route.value, run), ...subjectOf({ model, run, warmup }) });
}
