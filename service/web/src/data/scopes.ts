import { passName } from "../ui/format";
import type { ScopeChange } from "./protos";

/** The scope of the ops that have none. */
export const ROOT_SCOPE = "(root)";

export interface Level {
  /** From the root, up to and with `segment`. */
  path: string;
  segment: string;
}

/** A path's scopes, outermost first. A slash at either end belongs to its segment. */
export function levelsOf(path: string): Level[] {
  const levels = [];
  for (let start = 0; start < path.length;) {
    const slash = path.indexOf("/", start + 1);
    const end = slash < 0 || slash === path.length - 1 ? path.length : slash;
    levels.push({ path: path.slice(0, end), segment: path.slice(start, end) });
    start = end + 1;
  }
  return levels;
}

/** What finds a layer's events in a timeline. */
export function layerSearch(layer?: ScopeChange): string | undefined {
  return layer && `${layer.scope}/ ${passName(layer.pass)}`.trim();
}
