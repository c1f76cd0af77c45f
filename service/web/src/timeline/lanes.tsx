// The time axis and the lanes. One canvas, as high as what is in view, holds all events.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { duration } from "../ui/format";
import { hideHint, showHint } from "../ui/hint";
import { useTheme } from "../ui/theme";
import { draw } from "./draw";
import { useGestures } from "./gestures";
import { eventAt, type Layout, ROW_PX, TITLE_PX } from "./layout";
import { type Lane, lengthUs, type Span, type Trace, type TraceEvent } from "./model";
import { around, panned, ticksOf, timeAt, zoomed } from "./view";

const TICK_PX = 100;
const LETTER_PX = 7;
const MOUSE_REACH_PX = 3;
const FINGER_REACH_PX = 12;

interface LanesProps {
  trace: Trace;
  layout: Layout;
  view: Span;
  matches?: TraceEvent[];
  selected?: TraceEvent;
  onView: (move: (view: Span) => Span) => void;
  onSelect: (event?: TraceEvent) => void;
  onFlatten: (lane: Lane) => void;
  onKeyDown: (event: KeyboardEvent) => void;
}

export function Lanes(props: LanesProps) {
  const { trace, layout, view, selected, onView, onSelect } = props;
  const theme = useTheme();
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [{ widthPx, heightPx }, setSize] = useState({ widthPx: 0, heightPx: 0 });
  const [scrollPx, setScrollPx] = useState(0);
  const matches = useMemo(
    () => props.matches && Map.groupBy(props.matches, (event) => event.row),
    [props.matches],
  );

  useLayoutEffect(() => {
    const scroller = box.current;
    if (!scroller) return undefined;
    const observer = new ResizeObserver(() =>
      setSize({ widthPx: scroller.clientWidth, heightPx: scroller.clientHeight }),
    );
    observer.observe(scroller);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    if (!canvas.current) return;
    const scene = { theme, layout, view, scrollPx, widthPx, heightPx, matches, selected };
    draw(canvas.current, { ...scene, launches: trace.launches });
  }, [trace, theme, layout, view, scrollPx, widthPx, heightPx, matches, selected]);
  const selectedPx = selected && layout.rows.get(selected.row);
  useLayoutEffect(() => {
    const scroller = box.current;
    if (!scroller || selectedPx === undefined) return;
    const leastPx = selectedPx + 2 * ROW_PX - scroller.clientHeight;
    scroller.scrollTop = Math.min(selectedPx - TITLE_PX, Math.max(scroller.scrollTop, leastPx));
  }, [selected, selectedPx]);

  const corner = () => canvas.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
  const shareOf = (clientX: number) => (clientX - corner().left) / widthPx;
  const under = (point: MouseEvent) => {
    const byFinger = point instanceof PointerEvent && point.pointerType === "touch";
    const reachUs = (lengthUs(view) * (byFinger ? FINGER_REACH_PX : MOUSE_REACH_PX)) / widthPx;
    const yPx = point.clientY - corner().top + scrollPx;
    return eventAt(layout, timeAt(view, shareOf(point.clientX)), yPx, reachUs);
  };
  const gestures = useGestures({
    pan(xPx, yPx) {
      hideHint();
      box.current?.scrollBy(0, -yPx);
      onView((last) => panned(last, -xPx / widthPx));
    },
    zoom: (factor, clientX) => onView((last) => zoomed(last, factor, shareOf(clientX))),
    tap: (point) => onSelect(under(point)),
    hover(point) {
      const event = under(point);
      const anchor = { left: point.clientX, top: point.clientY - 8, bottom: point.clientY + 12 };
      if (event) showHint(`${event.name}\n${duration(lengthUs(event))}`, anchor);
      else hideHint();
    },
  });

  const ticks = ticksOf(view, widthPx / TICK_PX).filter(
    ({ at, label }) => (1 - at) * widthPx > label.length * LETTER_PX,
  );
  return (
    <>
      <ul class="axis" aria-label="Time from the step's start" style={{ width: `${widthPx}px` }}>
        {ticks.map(({ at, label }) => (
          <li key={label} style={{ left: `${at * 100}%` }}>
            {label}
          </li>
        ))}
      </ul>
      <div
        ref={box}
        class="lanes"
        role="application"
        aria-label="Lanes"
        aria-describedby="timeline-keys"
        tabIndex={0}
        style={{ "--whole": `${layout.heightPx}px` }}
        onScroll={(event) => setScrollPx(event.currentTarget.scrollTop)}
        onKeyDown={props.onKeyDown}
      >
        <div>
          <canvas
            ref={canvas}
            style={{ height: `${heightPx}px` }}
            {...gestures}
            onDblClick={(point) => {
              const event = under(point);
              if (event) onView(() => around(event, 0.8));
            }}
          />
          {layout.lanes.map(({ lane, ...place }) => (
            <div
              key={lane.id}
              class="lane"
              style={{ top: `${place.topPx}px`, height: `${place.heightPx}px` }}
            >
              <h3>
                <button
                  tabIndex={-1}
                  disabled={lane.rows.length === 1}
                  aria-expanded={
                    lane.rows.length === 1 ? undefined : !layout.flattened.has(lane.id)
                  }
                  onClick={() => props.onFlatten(lane)}
                >
                  <b>{lane.process}</b> <span>{lane.name}</span>
                </button>
              </h3>
            </div>
          ))}
        </div>
      </div>
    </>
  );
}
