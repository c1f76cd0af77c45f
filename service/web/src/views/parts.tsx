import { duration, percent } from "../ui/format";
import { Term } from "../ui/hint";

interface Part {
  name: string;
  hue: string;
  hint: string;
  us: number;
}

/** A bar of all parts, and their figures: in a row, or `listed` one below the other. */
export function Parts({ parts, listed }: { parts: Part[]; listed: boolean }) {
  const totalUs = parts.reduce((sum, part) => sum + part.us, 0) || 1;
  return (
    <>
      <div class="stack" aria-hidden="true">
        {parts.map(({ hue, us }, index) => (
          <i key={index} class={hue} style={{ width: `${(us / totalUs) * 100}%` }} />
        ))}
      </div>
      <dl class={listed ? "parts listed" : "parts"}>
        {parts.map(({ name, hue, hint, us }, index) => (
          <div key={index}>
            <dt>
              <i class={`swatch ${hue}`} />
              <Term hint={hint}>{name}</Term>
            </dt>
            <dd>
              {duration(us)} <span class="muted">{percent(us / totalUs)}</span>
            </dd>
          </div>
        ))}
      </dl>
    </>
  );
}
