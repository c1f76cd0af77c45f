// Drawn straight onto a canvas: as chart elements, 60,000 cells would take seconds.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { viewLink } from "../data/route";
import { clock, day, duration, moment, percent, signed } from "../ui/format";
import { hideHint, showHint } from "../ui/hint";
import { Name, Neighbours } from "../ui/name";
import { useTheme } from "../ui/theme";
import type { Heat, HeatRow } from "./heat";

/** The difference from peers that gets the strongest colour. */
const FULL_SCALE = 0.5;
const LABELLED_ROW_PX = 16;
const MOST_LABELLED_ROWS = 40;
/** Where there are too many rows to label, this many stragglers keep a labelled one. */
const MOST_MARKED_ROWS = 12;
const CROWD_PX = 512;

function difference(row: HeatRow, window: number): number {
  const [ownUs = NaN, peerUs = NaN] = [row.timeUs[window], row.peerTimeUs[window]];
  return ownUs === peerUs ? 0 : ownUs / peerUs - 1;
}

/** Each row with its place. Rows too thin to label go by name, so that neighbours stay together. */
function layOut(rows: HeatRow[]) {
  const collator = new Intl.Collator("en", { numeric: true });
  const crowded = rows.length > MOST_LABELLED_ROWS;
  const marked = rows.filter((row) => row.worker.is_straggler).slice(0, MOST_MARKED_ROWS);
  const rest = rows
    .filter((row) => !marked.includes(row))
    .sort((a, b) => collator.compare(a.worker.worker, b.worker.worker));
  const thinPx = Math.max(1, Math.floor(CROWD_PX / rest.length));
  let nextPx = 0;
  return [...marked, ...rest].map((row, index) => {
    const labelled = !crowded || index < marked.length;
    const [topPx, heightPx] = [nextPx, labelled ? LABELLED_ROW_PX + 2 : thinPx];
    nextPx += heightPx;
    // The crowd gets a name every so often, as an axis would.
    const tick = (index - marked.length) % Math.ceil(48 / thinPx) === 0;
    return { row, topPx, heightPx, named: labelled || tick };
  });
}

export function HeatMap({ heat }: { heat: Heat }) {
  const theme = useTheme();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [widthPx, setWidthPx] = useState(0);
  const placed = useMemo(() => layOut(heat.rows), [heat]);
  const names = useMemo(() => heat.rows.map((row) => row.worker.worker), [heat]);
  const heightPx = placed.reduce((sum, each) => sum + each.heightPx, 0);

  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidthPx(entry?.contentRect.width ?? 0));
    if (canvas.current) observer.observe(canvas.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context) return;
    const scale = Math.ceil(devicePixelRatio);
    context.canvas.width = Math.max(1, widthPx * scale);
    context.canvas.height = heightPx * scale;
    const cell = context.canvas.width / heat.windows;
    for (const { row, topPx, heightPx } of placed) {
      const gap = heightPx > 6 ? scale : 0;
      for (let window = 0; window < heat.windows; window++) {
        const value = difference(row, window);
        if (Number.isNaN(value)) continue;
        const left = Math.round(window * cell);
        const width = Math.round((window + 1) * cell) - left - (cell > 6 * scale ? gap : 0);
        const box = [left, topPx * scale, width, heightPx * scale - gap] as const;
        context.globalAlpha = 1;
        context.fillStyle = theme.raised;
        context.fillRect(...box);
        // Squared, so that noise stays pale. The legend's gradient follows this.
        context.globalAlpha = Math.min(1, (value / FULL_SCALE) ** 2);
        context.fillStyle = value > 0 ? theme.bad : theme.blue;
        context.fillRect(...box);
      }
    }
  }, [heat, placed, theme, widthPx, heightPx]);

  const rowAt = (event: MouseEvent) => placed.findLast(({ topPx }) => topPx <= event.offsetY)?.row;
  const explain = (event: MouseEvent) => {
    const row = rowAt(event);
    if (!row) return;
    const window = Math.floor((event.offsetX / widthPx) * heat.windows);
    const value = difference(row, window);
    const figures = Number.isFinite(value)
      ? `${duration(row.timeUs[window])}, ${signed(percent)(value)} against peers`
      : "No steps";
    const time = moment(heat.startMs + window * heat.windowMs);
    const anchor = { left: event.clientX + 12, top: event.clientY - 8, bottom: event.clientY + 8 };
    showHint(`${row.worker.worker}\n${time}\n${figures}`, anchor);
  };

  const mostTicks = Math.max(1, widthPx / 90);
  const tickEvery =
    [1, 2, 5, 10, 15, 30, 60, 120, 240].find((every) => heat.windows / every <= mostTicks) ?? 480;
  const ticks = Array.from({ length: heat.windows }, (_, window) => window).filter(
    (window) =>
      (heat.windows <= mostTicks || (heat.startMs / heat.windowMs + window) % tickEvery === 0) &&
      (1 - window / heat.windows) * widthPx > 44,
  );
  const label = heat.windows * heat.windowMs <= 86_400_000 ? clock : moment;
  return (
    <div class="heat">
      <div class="names" style={{ height: `${heightPx}px` }}>
        <Neighbours names={names}>
          {placed
            .filter(({ named }) => named)
            .map(({ row: { worker }, topPx }) => (
              <a
                key={worker.worker}
                class={worker.is_straggler ? "straggler" : undefined}
                href={viewLink("overview", { worker: worker.worker })}
                aria-label={worker.is_straggler ? `${worker.worker}, a straggler` : worker.worker}
                tabIndex={-1}
                style={{ top: `${topPx}px` }}
              >
                <Name name={worker.worker} />
              </a>
            ))}
        </Neighbours>
      </div>
      <canvas
        ref={canvas}
        role="img"
        aria-label={`Heat map of ${heat.rows.length} workers over time`}
        style={{ height: `${heightPx}px` }}
        onPointerMove={explain}
        onPointerLeave={hideHint}
        onClick={(e) => (location.hash = viewLink("overview", { worker: rowAt(e)?.worker.worker }))}
      />
      <div class="ticks" aria-hidden="true">
        {ticks.map((window) => (
          <span key={window} style={{ left: `${(window / heat.windows) * 100}%` }}>
            {(heat.windowMs < 86_400_000 ? label : day)(heat.startMs + window * heat.windowMs)}
          </span>
        ))}
      </div>
      <p class="scale">
        {FULL_SCALE * 100}% faster <i /> {FULL_SCALE * 100}% slower than peers
      </p>
    </div>
  );
}
