// A step's events, arranged in lanes and rows, from the Chrome trace JSON that GetTimeline gives.

/** Less than the JSON can state, and more than the error of adding two of its times. */
const SLACK_US = 5e-7;

export interface Span {
  fromUs: number;
  toUs: number;
}

interface EventArgs {
  op?: string;
  scope?: string;
  pass?: string;
  source?: string;
  input_shapes?: string;
}

export interface TraceEvent extends Span {
  /** Its place among the JSON's events, whichever of them are shown. */
  id: number;
  name: string;
  category: string;
  args: EventArgs;
  row: Row;
  parent?: TraceEvent;
}

/** A lane's events of one depth, in order of time. They do not overlap. */
export interface Row {
  lane: Lane;
  events: TraceEvent[];
}

export interface Lane {
  id: number;
  /** The worker and its host or device. */
  process: string;
  name: string;
  rows: Row[];
}

export interface Launch {
  host: TraceEvent;
  device: TraceEvent;
}

export interface Trace extends Span {
  lanes: Lane[];
  events: TraceEvent[];
  launches: Launch[];
}

/** One of the JSON's `traceEvents`. */
export type Entry = { pid: number; tid: number; name: string } & (
  | { ph: "M"; args: { name?: string } }
  | { ph: "X"; cat: string; ts: number; dur: number; args?: EventArgs }
  | { ph: "s" | "f"; id: number | string; ts: number }
);

export function lengthUs({ fromUs, toUs }: Span): number {
  return toUs - fromUs;
}

/** The index of the first of a row's events that ends at `us` or later. */
export function firstFrom(events: TraceEvent[], us: number): number {
  let [low, high] = [0, events.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((events[middle]?.toUs ?? us) < us) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** 0 within the event. */
export function distanceUs(event: Span, us: number): number {
  return Math.max(0, event.fromUs - us, us - event.toUs);
}

export function nearest({ events }: Row, us: number): TraceEvent | undefined {
  const index = firstFrom(events, us);
  const [before, after] = [events[index - 1], events[index]];
  if (!before || !after) return before ?? after;
  return distanceUs(before, us) < distanceUs(after, us) ? before : after;
}

export function isWithin(event: TraceEvent | undefined, outer: TraceEvent): boolean {
  return event !== undefined && (event === outer || isWithin(event.parent, outer));
}

/** An arrow's end names only a lane and a time: it means the innermost event that starts there. */
function startingAt(lane: Lane | undefined, us: number): TraceEvent | undefined {
  for (const { events } of lane?.rows.toReversed() ?? []) {
    const index = firstFrom(events, us);
    const found = events.slice(index, index + 2).findLast((event) => event.fromUs === us);
    if (found) return found;
  }
  return undefined;
}

function launchesOf(entries: Entry[], lanes: Map<number, Lane>): Launch[] {
  const hosts = new Map<number | string, TraceEvent | undefined>();
  for (const entry of entries) {
    if (entry.ph === "s") hosts.set(entry.id, startingAt(lanes.get(entry.tid), entry.ts));
  }
  return entries.flatMap((entry) => {
    if (entry.ph !== "f") return [];
    const [host, device] = [hosts.get(entry.id), startingAt(lanes.get(entry.tid), entry.ts)];
    return host && device ? { host, device } : [];
  });
}

/** By tid, in the order in which they are shown. */
function lanesOf(entries: Entry[]): Map<number, Lane> {
  const metadata = entries.filter((entry) => entry.ph === "M");
  const named = (name: string) => metadata.filter((entry) => entry.name === name);
  const processes = new Map(named("process_name").map(({ pid, args }) => [pid, args.name]));
  return new Map(
    named("thread_name")
      .sort((a, b) => a.pid - b.pid || a.tid - b.tid)
      .map(({ pid, tid, args }) => [
        tid,
        { id: tid, process: processes.get(pid) ?? "", name: args.name ?? "", rows: [] },
      ]),
  );
}

/**
 * Within a lane, events must nest and come by their start, parents first. The children of an event
 * of the category `without` take its place. It lasts at least `stepUs`, so that a wait at the end shows.
 */
export function traceOf(entries: Entry[], stepUs: number, without?: string): Trace {
  const lanes = lanesOf(entries);
  const events: TraceEvent[] = [];
  const whole = { fromUs: 0, toUs: stepUs };
  const last = new Map<Lane, TraceEvent>();
  let id = -1;
  for (const entry of entries) {
    const lane = lanes.get(entry.tid);
    if (entry.ph !== "X" || !lane) continue;
    const { name, cat: category, ts: fromUs, args = {} } = entry;
    const toUs = fromUs + entry.dur;
    whole.fromUs = Math.min(whole.fromUs, fromUs);
    whole.toUs = Math.max(whole.toUs, toUs);
    id++;
    if (category === without) continue;
    let parent = last.get(lane);
    while (parent && parent.toUs < fromUs + SLACK_US) parent = parent.parent;
    const depth = parent ? lane.rows.indexOf(parent.row) + 1 : 0;
    const row = (lane.rows[depth] ??= { lane, events: [] });
    const event = { id, name, category, fromUs, toUs, args, row, parent };
    events.push(event);
    row.events.push(event);
    last.set(lane, event);
  }
  return {
    ...whole,
    lanes: [...lanes.values()].filter(({ rows }) => rows.length > 0),
    events,
    launches: launchesOf(entries, lanes),
  };
}
