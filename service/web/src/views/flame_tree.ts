import type { OpRow } from "../data/protos";
import { levelsOf } from "../data/scopes";

export interface Frame {
  /** Its scope and then `segment`. */
  path: string;
  segment: string;
  /** Of its own ops and of all within it. */
  value: number;
  /** Several if their names end alike. Folding may put a `*` in them. */
  ops: Set<string>;
  children: Map<string, Frame>;
}

/** Stacks each op, by the last segment of its name, on the segments of its scope. */
export function treeOf(rows: OpRow[], valueOf: (row: OpRow) => number | undefined): Frame {
  const frame = (path: string, segment: string): Frame => ({
    path,
    segment,
    value: 0,
    ops: new Set(),
    children: new Map(),
  });
  const root = frame("", "all");
  for (const row of rows) {
    const value = valueOf(row) ?? 0;
    if (value <= 0) continue;
    let parent = root;
    root.value += value;
    const leaf = levelsOf(row.op_name).at(-1)?.segment ?? "";
    for (const { path, segment } of levelsOf(row.scope ? `${row.scope}/${leaf}` : leaf)) {
      const child = parent.children.get(segment) ?? frame(path, segment);
      parent.children.set(segment, child);
      child.value += value;
      parent = child;
    }
    parent.ops.add(row.op_name);
  }
  return root;
}

/** The frames from `root` down to the one named `path`, or as far toward it as there are any. */
export function trail(root: Frame, path: string): Frame[] {
  const frames = [];
  for (let frame: Frame | undefined = root; frame;) {
    frames.push(frame);
    frame = [...frame.children.values()].find((child) => `${path}/`.startsWith(`${child.path}/`));
  }
  return frames;
}

export interface Placed {
  frame: Frame;
  depth: number;
  /** Both are fractions of the whole width. */
  left: number;
  width: number;
}

/** Lays out what is below `top`, widest first, without frames narrower than `least`. */
export function layOut(top: Frame, depth: number, least: number): Placed[] {
  const placed: Placed[] = [];
  const place = (parent: Frame, depth: number, left: number) => {
    for (const frame of [...parent.children.values()].sort((a, b) => b.value - a.value)) {
      const width = frame.value / top.value;
      if (width < least) break;
      placed.push({ frame, depth, left, width });
      place(frame, depth + 1, left);
      left += width;
    }
  };
  place(top, depth, 0);
  return placed;
}
