import { changed } from "../data/route";
import { percent } from "./format";
import type { Hue } from "./theme";

/** Where room is short the scope gives way, since the last segment tells ops apart. */
export function ScopedName({ name, link }: { name: string; link?: string }) {
  const cut = Math.max(0, name.lastIndexOf("/", name.length - 2));
  const parts = (
    <>
      <span class="scope">{name.slice(0, cut)}</span>
      <span class="leaf">{name.slice(cut)}</span>
    </>
  );
  return link ? (
    <a class="name" href={link} title={name} aria-label={name} tabIndex={-1}>
      {parts}
    </a>
  ) : (
    <span class="name" title={name}>
      {parts}
    </span>
  );
}

/** Opens the op's details over the present view. */
export function opLink(name: string): string {
  return changed({ op: name });
}

/** The bar is full at the `--full-share` of its table. */
export function Share({ fraction, hue = "blue" }: { fraction?: number; hue?: Hue }) {
  return (
    <span class="share">
      <span class="track">
        <i class={hue} style={{ "--share": String(fraction ?? 0) }} />
      </span>
      <span>{percent(fraction)}</span>
    </span>
  );
}
