import type { ScatterSeriesOption } from "echarts";

import { reasonsOf, stepLink } from "../data/kept_steps";
import type { KeptStep } from "../data/protos";
import { count, duration, moment } from "../ui/format";
import type { Theme } from "../ui/theme";
import { type Hovered, tooltip } from "./chart";

const ID = "kept";

export const KEPT_LEGEND = {
  name: "kept step",
  hue: "rose",
  hint: "Choose a diamond for that step's timeline. The Step view lists them all.",
} as const;

/** A series that marks the kept steps which `pointOf` can place, and what a click on one opens. */
export function keptMarks(
  theme: Theme,
  all: KeptStep[],
  pointOf: (kept: KeptStep) => [x: number, y: number] | undefined,
) {
  // A step with no reason is about to go.
  const marks = all.flatMap((kept) => {
    const point = kept.reasons.length > 0 && pointOf(kept);
    return point ? { kept, point } : [];
  });
  const series: ScatterSeriesOption = {
    id: ID,
    type: "scatter",
    symbol: "diamond",
    symbolSize: 13,
    z: 4,
    itemStyle: { color: theme.rose, borderColor: theme.panel, opacity: 1 },
    data: marks.map(({ point }) => point),
    tooltip: {
      trigger: "item",
      formatter: ({ dataIndex }: Hovered) => {
        const kept = marks[dataIndex]?.kept;
        return tooltip(`Step ${count(kept?.step)}`, [
          { name: "Kept as", value: kept ? reasonsOf(kept) : "" },
          { name: "Trace", value: duration(kept?.duration_us) },
          { name: "Time", value: moment(kept?.time) },
        ]);
      },
    },
  };
  const linkOf = ({ seriesId, dataIndex }: Hovered) => {
    const kept = seriesId === ID ? marks[dataIndex]?.kept : undefined;
    return kept && stepLink(kept, all);
  };
  return { series, linkOf, any: marks.length > 0 };
}
