import type { Finding, ScopeChange } from "../data/protos";
import { type Route, route, viewLink } from "../data/route";
import { layerSearch } from "../data/scopes";
import { duration, passName, sideName } from "../ui/format";

interface LayerProps {
  layer?: ScopeChange;
  /** More settings for its link, which leads to the table of its ops unless they name a `view`. */
  to?: Route;
}

/** The scope that holds a change. */
export function Layer({ layer, to }: LayerProps) {
  if (!layer) return null;
  const { scope, self_time: time } = layer;
  const pass = passName(layer.pass);
  return (
    <span class="layer">
      In <a href={viewLink("ops", { scope, side: sideName(layer.side), ...to })}>{scope}</a>
      {pass && `, ${pass}`}
      {time && time.base_us > 0 && `: ${duration(time.base_us)} → ${duration(time.new_us)}`}
    </span>
  );
}

type Evidence = Pick<Finding, "run" | "layer" | "kept_step" | "kept_step_before">;

/** Links to the kept steps that show a finding or a shift, with its layer picked out. */
export function KeptLinks({ run, layer, kept_step: step, kept_step_before: before }: Evidence) {
  const link = (to: number, base?: number) =>
    viewLink("step", {
      run: run || route.value.run,
      step: String(to),
      base_step: base?.toString(),
      until: route.value.to,
      search: layerSearch(layer),
    });
  return (
    <>
      {step !== undefined && <a href={link(step, before)}>See step {step}</a>}
      {before !== undefined && <a href={link(before)}>Step {before}, from before</a>}
    </>
  );
}
