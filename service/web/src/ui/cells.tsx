import { percent } from "./format";
import type { Hue } from "./theme";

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
