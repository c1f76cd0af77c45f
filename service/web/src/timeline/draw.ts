import { hashOf, type Hue, type Theme } from "../ui/theme";
import { type Layout, ROW_PX } from "./layout";
import {
  firstFrom,
  isWithin,
  type Launch,
  lengthUs,
  type Row,
  type Span,
  type TraceEvent,
} from "./model";

const LEAST_LABELLED_PX = 28;
const LEAST_TWO_ENDED_LETTERS = 15;
/** More arrows than this would hide the events. */
const MOST_ARROWS = 60;
const ARROWHEAD_PX = 6;

/** Those of the breakdown, and two for what only encloses ops. */
export const CATEGORY_HUES = new Map<string, Hue>([
  ["compute", "blue"],
  ["communication", "violet"],
  ["copy", "green"],
  ["input", "orange"],
  ["module", "rose"],
  ["python", "grey"],
]);

export interface Scene {
  theme: Theme;
  layout: Layout;
  view: Span;
  scrollPx: number;
  widthPx: number;
  heightPx: number;
  launches: Launch[];
  /** With a search, all other events fade. */
  matches?: Map<Row, TraceEvent[]>;
  selected?: TraceEvent;
}

type Context = CanvasRenderingContext2D;

function xOf({ view, widthPx }: Scene, us: number): number {
  return ((us - view.fromUs) / lengthUs(view)) * widthPx;
}

/** At least a pixel wide, and cut just beyond the canvas. */
function extentOf(scene: Scene, event: Span): [left: number, width: number] {
  const left = Math.max(-2, Math.floor(xOf(scene, event.fromUs)));
  const right = Math.min(scene.widthPx + 2, Math.floor(xOf(scene, event.toUs)));
  return [left, Math.max(1, right - left)];
}

function topOf({ layout, scrollPx }: Scene, row: Row): number {
  return (layout.rows.get(row) ?? 0) - scrollPx;
}

/** A path or namespace gives way first, and then the middle, since names differ at both ends. */
function shortened(context: Context, name: string, roomPx: number): string {
  if (context.measureText(name).width <= roomPx) return name;
  const text = name.replace(/^(\S*\/|\w+::)(?=\D)/, "");
  const fitting = Math.floor((text.length * roomPx) / context.measureText(text).width);
  if (fitting >= text.length) return text;
  const tail = fitting >= LEAST_TWO_ENDED_LETTERS ? Math.floor(fitting / 3) : 0;
  return `${text.slice(0, Math.max(1, fitting - tail - 1))}…${text.slice(text.length - tail)}`;
}

function drawEvents(
  context: Context,
  scene: Scene,
  row: Row,
  events: TraceEvent[],
  faded: boolean,
) {
  const { theme, view, layout } = scene;
  const top = topOf(scene, row);
  const labelled = row.lane.rows.length === 1 || !layout.flattened.has(row.lane.id);
  let drawnTo = -Infinity;
  for (let i = firstFrom(events, view.fromUs), event; (event = events[i]); i++) {
    if (event.fromUs > view.toUs) break;
    const [left, width] = extentOf(scene, event);
    // Of the many events that may share a pixel, one is enough.
    if (left + width <= drawnTo) continue;
    drawnTo = left + width;
    const box = [left, top, width > 3 ? width - 1 : width, ROW_PX - 1] as const;
    const hasLabel = labelled && width >= LEAST_LABELLED_PX;
    if (hasLabel) context.clearRect(...box);
    // Shades tell neighbours apart. Without a label to keep readable, it can be stronger.
    const shade = hasLabel ? 0.35 + (hashOf(event.name) % 4) * 0.08 : 0.7;
    context.globalAlpha = faded ? 0.13 : shade;
    context.fillStyle = theme[CATEGORY_HUES.get(event.category) ?? "grey"];
    context.fillRect(...box);
    if (!hasLabel) continue;
    context.globalAlpha = faded ? 0.5 : 1;
    context.fillStyle = theme.text;
    // A module's own name may be just a number.
    const name = (event.category === "module" && event.args.scope) || event.name;
    const label = shortened(context, name, width - 8);
    context.fillText(label, Math.max(0, left) + 3, top + ROW_PX / 2, width - 6);
  }
}

function drawArrows(context: Context, scene: Scene, launches: Launch[]) {
  context.beginPath();
  for (const { host, device } of launches) {
    const [fromX, fromY] = [xOf(scene, host.fromUs), topOf(scene, host.row) + ROW_PX / 2];
    const [x, y] = [xOf(scene, device.fromUs), topOf(scene, device.row) + ROW_PX / 2];
    context.moveTo(fromX, fromY);
    context.lineTo(x, y);
    const back = Math.atan2(fromY - y, fromX - x);
    for (const angle of [back - 0.5, back + 0.5]) {
      context.moveTo(x, y);
      context.lineTo(x + ARROWHEAD_PX * Math.cos(angle), y + ARROWHEAD_PX * Math.sin(angle));
    }
  }
  context.stroke();
}

function drawLaunches(context: Context, scene: Scene) {
  const { view, launches, selected } = scene;
  const inView = ({ fromUs, toUs }: Span) => toUs >= view.fromUs && fromUs <= view.toUs;
  const near = launches.filter(({ host, device }) => inView(host) || inView(device));
  const whole = near.filter(({ host, device }) => inView(host) && inView(device));
  context.globalAlpha = 0.25;
  if (whole.length <= MOST_ARROWS) drawArrows(context, scene, whole);
  if (!selected) return;
  const own = near.filter(({ host, device }) => device === selected || isWithin(host, selected));
  const every = Math.ceil(own.length / MOST_ARROWS);
  context.globalAlpha = 0.85;
  drawArrows(
    context,
    scene,
    own.filter((_, index) => index % every === 0),
  );
}

export function draw(canvas: HTMLCanvasElement, scene: Scene): void {
  const { theme, layout, widthPx, heightPx, matches, selected } = scene;
  // Setting the size also clears it.
  canvas.width = Math.round(widthPx * devicePixelRatio);
  canvas.height = Math.round(heightPx * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${theme.font}`;
  context.textBaseline = "middle";
  context.strokeStyle = theme.text;
  const rows = [...layout.rows.keys()].filter((row) => {
    const top = topOf(scene, row);
    return top > -ROW_PX && top < heightPx;
  });
  for (const row of rows) drawEvents(context, scene, row, row.events, matches !== undefined);
  for (const row of rows) drawEvents(context, scene, row, matches?.get(row) ?? [], false);
  drawLaunches(context, scene);
  if (!selected) return;
  const [left, width] = extentOf(scene, selected);
  context.globalAlpha = 1;
  context.lineWidth = 2;
  context.strokeRect(left, topOf(scene, selected.row), width, ROW_PX - 1);
}
