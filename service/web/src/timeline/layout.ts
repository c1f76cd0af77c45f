// Where lanes and rows lie, from the top of the first lane.
import { distanceUs, type Lane, nearest, type Row, type TraceEvent } from "./model";

export const ROW_PX = 18;
/** A lane's name has a line above its rows. As in timeline.css. */
export const TITLE_PX = 20;
const GAP_PX = 4;

export interface Layout {
  lanes: { lane: Lane; topPx: number; heightPx: number }[];
  /** Each row's top, in the order drawn. The rows of a flattened lane lie on each other. */
  rows: Map<Row, number>;
  /** The ids of such lanes. */
  flattened: ReadonlySet<number>;
  heightPx: number;
}

export function layOut(lanes: Lane[], flattened: ReadonlySet<number>): Layout {
  const layout: Layout = { lanes: [], rows: new Map(), flattened, heightPx: 0 };
  for (const lane of lanes) {
    const topPx = layout.heightPx;
    for (const [depth, row] of lane.rows.entries()) {
      const rowPx = topPx + TITLE_PX + (flattened.has(lane.id) ? 0 : depth * ROW_PX);
      layout.rows.set(row, rowPx);
      layout.heightPx = rowPx + ROW_PX + GAP_PX;
    }
    layout.lanes.push({ lane, topPx, heightPx: layout.heightPx - topPx });
  }
  return layout;
}

/** The topmost event that is drawn within `reachUs` of the point. */
export function eventAt(layout: Layout, us: number, yPx: number, reachUs: number) {
  return [...layout.rows]
    .filter(([, topPx]) => yPx >= topPx && yPx < topPx + ROW_PX)
    .map(([row]) => nearest(row, us))
    .findLast((event) => event && distanceUs(event, us) <= reachUs);
}

/** The event before or after in the same row. */
export function beside(event: TraceEvent, by: 1 | -1): TraceEvent | undefined {
  const { events } = event.row;
  return events[events.indexOf(event) + by];
}

/** The parent or the first child, or else the nearest event of the lane above or below. */
export function across(lanes: Lane[], event: TraceEvent, by: 1 | -1): TraceEvent | undefined {
  const { lane } = event.row;
  const below = lane.rows[lane.rows.indexOf(event.row) + 1];
  const kin = by === 1 ? below?.events.find((each) => each.parent === event) : event.parent;
  const row = lanes[lanes.indexOf(lane) + by]?.rows[0];
  return kin ?? (row && nearest(row, event.fromUs));
}
