// A step's timeline with its controls. The URL holds the search and the selected event.
import { useLayoutEffect, useMemo, useState } from "preact/hooks";

import { change, follow, useRoute, useSetting } from "../data/route";
import { IconButton, SearchBox, Switch } from "../ui/controls";
import { count, counted } from "../ui/format";
import { Legend } from "../ui/panel";
import { Details, eventLink } from "./details";
import { CATEGORY_HUES } from "./draw";
import { Lanes } from "./lanes";
import { across, beside, layOut } from "./layout";
import {
  type Entry,
  type Lane,
  traceOf,
  lengthUs,
  nearest,
  type Span,
  type Trace,
  type TraceEvent,
} from "./model";
import { findEvents, nextMatch } from "./search";
import { around, confined, panned, showing, timeAt, zoomed } from "./view";

function longest(events: TraceEvent[] = []): TraceEvent | undefined {
  return events.reduce((a, b) => (a && lengthUs(a) >= lengthUs(b) ? a : b), events[0]);
}

function tally(trace: Trace, matches?: TraceEvent[], selected?: TraceEvent): string {
  if (!matches) {
    return `${counted(trace.events.length, "event")} in ${counted(trace.lanes.length, "lane")}`;
  }
  const place = selected ? matches.indexOf(selected) + 1 : 0;
  return place > 0
    ? `${count(place)} of ${count(matches.length)}`
    : `${count(matches.length)} found`;
}

export function Timeline({ entries, stepUs }: { entries: Entry[]; stepUs: number }) {
  const without = useRoute().frames === "off" ? "python" : undefined;
  const trace = useMemo(() => traceOf(entries, stepUs, without), [entries, stepUs, without]);
  const [search, setSearch] = useSetting("search");
  const [id, setId] = useSetting("event");
  const [view, setView] = useState(() => confined(trace, trace));
  const [flattened, setFlattened] = useState<ReadonlySet<number>>(new Set());
  const layout = useMemo(() => layOut(trace.lanes, flattened), [trace, flattened]);
  const matches = useMemo(() => findEvents(trace, search), [trace, search]);
  const categories = useMemo(
    () => new Set(entries.map((entry) => entry.ph === "X" && entry.cat)),
    [entries],
  );
  const legend = [...CATEGORY_HUES].flatMap(([name, hue]) =>
    categories.has(name) ? { name, hue } : [],
  );
  const selected = useMemo(
    () => (id ? trace.events.find((event) => event.id === Number(id)) : undefined),
    [trace, id],
  );

  const move = (to: (view: Span) => Span) => setView((last) => confined(to(last), trace));
  const select = (event?: TraceEvent) => setId(event ? String(event.id) : "");
  const goTo = (event?: TraceEvent) => {
    if (!event) return;
    select(event);
    move((last) => showing(last, event));
  };
  // A link leads to its event, or to the longest that its search finds.
  // eslint-disable-next-line react-hooks/exhaustive-deps -- Later choices move the view themselves.
  useLayoutEffect(() => goTo(selected ?? longest(matches)), []);

  const goToMatch = (by: 1 | -1) => goTo(nextMatch(matches ?? [], selected, by));
  const zoom = (factor: number) =>
    move((last) => {
      const at = selected ? (timeAt(selected, 0.5) - last.fromUs) / lengthUs(last) : 0.5;
      return zoomed(last, factor, at >= 0 && at <= 1 ? at : 0.5);
    });
  const flatten = (lane: Lane) => {
    const next = new Set(flattened);
    if (!next.delete(lane.id)) next.add(lane.id);
    setFlattened(next);
  };
  const walk = (next: (from: TraceEvent) => TraceEvent | undefined) => () => {
    const top = trace.lanes[0]?.rows[0];
    goTo(selected ? next(selected) : top && nearest(top, view.fromUs));
  };
  const keys: Partial<Record<string, () => void>> = {
    w: () => zoom(1.5),
    s: () => zoom(1 / 1.5),
    a: () => move((last) => panned(last, -0.2)),
    d: () => move((last) => panned(last, 0.2)),
    f: () => move(() => (selected ? around(selected, 0.8) : trace)),
    0: () => move(() => trace),
    arrowleft: walk((from) => beside(from, -1)),
    arrowright: walk((from) => beside(from, 1)),
    arrowup: walk((from) => across(trace.lanes, from, -1)),
    arrowdown: walk((from) => across(trace.lanes, from, 1)),
    escape: () => select(undefined),
    enter: () => follow(selected && eventLink(selected)),
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const action = keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };

  return (
    <div class="timeline">
      <div class="heading">
        <SearchBox
          label="Search names and scopes"
          value={search}
          onInput={setSearch}
          onEnter={(back) => goToMatch(back ? -1 : 1)}
        />
        <span>
          <IconButton icon="previous" label="Previous match" onClick={() => goToMatch(-1)} />
          <IconButton icon="next" label="Next match" onClick={() => goToMatch(1)} />
        </span>
        <span class="muted" role="status">
          {tally(trace, matches, selected)}
        </span>
        <div class="tools">
          <Legend items={legend} />
          {categories.has("python") && (
            <Switch
              label="Python"
              hint="Shows Python frames. Without them, modules and ops move up."
              on={!without}
              onChange={(on) => change({ frames: on ? undefined : "off" })}
            />
          )}
          <Switch
            label="Flatten"
            hint="Draws each lane in one row, to see many at once. A lane's name does so for that lane."
            on={trace.lanes.every((lane) => flattened.has(lane.id))}
            onChange={(on) => setFlattened(new Set(on ? trace.lanes.map((lane) => lane.id) : []))}
          />
          <span>
            <IconButton icon="minus" label="Zoom out" onClick={() => zoom(1 / 2)} />
            <IconButton icon="plus" label="Zoom in" onClick={() => zoom(2)} />
            <IconButton icon="fit" label="Show the whole step" onClick={() => move(() => trace)} />
          </span>
        </div>
      </div>
      <Lanes
        {...{ trace, layout, view, matches, selected, onKeyDown }}
        onView={move}
        onSelect={select}
        onFlatten={flatten}
      />
      <section class="event" aria-label="Selected event" aria-live="polite">
        {selected && <Details trace={trace} event={selected} onSelect={goTo} />}
      </section>
      <p class="notes" id="timeline-keys">
        Choose an event for its details. Drag to pan; pinch, or hold Ctrl and scroll, to zoom. Keys:
        W and S zoom, A and D pan, arrows select, F fits the event, 0 the step, and Enter opens the
        op.
      </p>
    </div>
  );
}
