// Which stretch of the step is in view.
import { lengthUs, type Span } from "./model";

const LEAST_US = 0.01;
/** An event narrower than this share of the view is too small to count as shown. */
const LEAST_SHOWN = 1 / 200;

/** Keeps the view within `whole`. */
export function confined(view: Span, whole: Span): Span {
  const us = Math.max(LEAST_US, Math.min(lengthUs(view), lengthUs(whole)));
  const fromUs = Math.max(whole.fromUs, Math.min(view.fromUs, whole.toUs - us));
  return { fromUs, toUs: fromUs + us };
}

/** `at` and the like are shares of the view's width. */
export function timeAt(view: Span, at: number): number {
  return view.fromUs + at * lengthUs(view);
}

export function panned(view: Span, by: number): Span {
  return { fromUs: timeAt(view, by), toUs: timeAt(view, by + 1) };
}

/** A factor above 1 zooms in. What is `at` stays in place. */
export function zoomed(view: Span, factor: number, at: number): Span {
  const us = Math.max(LEAST_US, lengthUs(view) / factor);
  const fromUs = timeAt(view, at) - at * us;
  return { fromUs, toUs: fromUs + us };
}

/** A view with `span` in its middle, taking `share` of it. */
export function around(span: Span, share: number): Span {
  return zoomed(span, share, 0.5);
}

/** Changes the view as little as it takes to show `event`. */
export function showing(view: Span, event: Span): Span {
  const share = lengthUs(event) / lengthUs(view);
  if (share > 0 && share < LEAST_SHOWN) return around(event, 1 / 20);
  const inside = event.fromUs >= view.fromUs && event.toUs <= view.toUs;
  const overlaps = event.fromUs < view.toUs && event.toUs > view.fromUs;
  if (inside || (share > 1 && overlaps)) return view;
  return panned(view, (timeAt(event, 0.5) - timeAt(view, 0.5)) / lengthUs(view));
}

export interface Tick {
  at: number;
  label: string;
}

/** At most `most` round times, with as many digits as tell them apart. */
export function ticksOf(view: Span, most: number): Tick[] {
  const leastUs = lengthUs(view) / Math.max(1, most);
  const power = 10 ** Math.floor(Math.log10(leastUs));
  const stepUs = power * ([1, 2, 5].find((factor) => factor * power >= leastUs) ?? 10);
  const farthestUs = Math.max(-view.fromUs, view.toUs);
  const [unit, unitUs] =
    farthestUs >= 2e6 ? ["s", 1e6] : farthestUs >= 2e3 ? ["ms", 1e3] : ["µs", 1];
  const digits = Math.max(0, Math.ceil(-Math.log10(stepUs / unitUs) - 1e-9));
  const ticks = [];
  for (let i = Math.ceil(view.fromUs / stepUs); i * stepUs < view.toUs; i++) {
    const label = `${((i * stepUs) / unitUs).toFixed(digits).replace("-", "−")} ${unit}`;
    ticks.push({ at: (i * stepUs - view.fromUs) / lengthUs(view), label });
  }
  return ticks;
}
