import type { OpRow } from "../data/protos";

export interface Frame {
  /** The whole name, of which `segment` is the end. */
  path: string;
  segment: string;
  /** Of the op with this name and of all within its scope. */
  value: number;
  isOp: boolean;
  children: Map<string, Frame>;
}

/** Stacks ops by the segments of their names. A leading slash is part of the first segment. */
export function treeOf(rows: OpRow[], valueOf: (row: OpRow) => number | undefined): Frame {
  const frame = (path: string, segment: string): Frame => ({
    path,
    segment,
    value: 0,
    isOp: false,
    children: new Map(),
  });
  const root = frame("", "all");
  for (const row of rows) {
    const value = valueOf(row) ?? 0;
    if (value <= 0) continue;
    let parent = root;
    root.value += value;
    for (let start = 0; start < row.name.length;) {
      const slash = row.name.indexOf("/", start + 1);
      const end = slash < 0 || slash === row.name.length - 1 ? row.name.length : slash;
      const segment = row.name.slice(start, end);
      const child = parent.children.get(segment) ?? frame(row.name.slice(0, end), segment);
      parent.children.set(segment, child);
      child.value += value;
      [parent, start] = [child, end + 1];
    }
    parent.isOp = true;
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
