import type { EChartsOption, SeriesOption } from "echarts";

import type { GetTimeSeriesResponse, KeptStep, Resolution, Series } from "../data/protos";
import { follow, rangeOf, type Subject } from "../data/route";
import { bytes, clock, day, type Format, moment } from "../ui/format";
import { Legend } from "../ui/panel";
import { type Hue, useTheme } from "../ui/theme";
import { axisStyle, axisUpTo, Chart, type Hovered, tooltip } from "./chart";
import { KEPT_LEGEND, keptMarks } from "./kept_marks";

export function windowMs(resolution: Resolution): number {
  if (resolution === "RESOLUTION_MINUTE") return 60_000;
  return resolution === "RESOLUTION_HOUR" ? 3_600_000 : 86_400_000;
}

function timeLabel(timeMs: number): string {
  return clock(timeMs) === "00:00" ? day(timeMs) : clock(timeMs);
}

export interface Line {
  name: string;
  hue: Hue;
  hint?: string;
  /** Draws it thin, as the background of another. */
  faint?: boolean;
  series?: Series;
}

/** Windows without steps break the line, but only where steps usually come more often. */
function withGaps(times: number[]): number[] {
  const gaps = times.slice(1).map((time, index) => time - (times[index] ?? time));
  const usualMs = gaps.toSorted((a, b) => a - b)[(gaps.length - 1) >> 1] ?? Infinity;
  return times.flatMap((time, index) =>
    (gaps[index] ?? 0) > 3 * usualMs ? [time, time + usualMs] : [time],
  );
}

interface TimeChartProps {
  label: string;
  reply: GetTimeSeriesResponse;
  lines: Line[];
  format: Format;
  heightPx?: number;
  stacked?: boolean;
  /** The axis reaches at least this. */
  topUs?: number;
  marks?: { timeMs: number; label: string }[];
  /** Marked along the axis, since the lines are of many steps. */
  kept?: KeptStep[];
  onRange: (range: Subject) => void;
}

export function TimeChart(props: TimeChartProps) {
  const { label, reply, lines, format, heightPx = 190, stacked, marks = [], onRange } = props;
  const theme = useTheme();
  const stepMs = windowMs(reply.resolution);
  const values = lines.map(
    ({ series }) => new Map(series?.points.map((point) => [Number(point.time), point.value])),
  );
  const known = [...new Set(values.flatMap((each) => [...each.keys()]))].sort((a, b) => a - b);
  const times = withGaps(known);
  const [startMs, endMs] = [known[0] ?? 0, (known.at(-1) ?? 0) + stepMs];

  const series = lines.map(({ hue, faint }, index): SeriesOption => {
    const at = (position: number) => values[index]?.get(times[position] ?? NaN);
    const common = {
      color: theme[hue],
      silent: true,
      // A value stands for its whole window, so it is drawn in the middle.
      data: times.map((time, position) => ({
        value: [time + stepMs / 2, at(position) ?? NaN],
        symbolSize: (at(position - 1) ?? at(position + 1)) === undefined ? 6 : 0,
      })),
    };
    if (stacked) {
      return { ...common, type: "bar", stack: "all", barCategoryGap: "12%", barMaxWidth: 48 };
    }
    return {
      ...common,
      type: "line",
      symbol: "circle",
      showAllSymbol: true,
      z: faint ? 2 : 3,
      lineStyle: { width: faint ? 1 : 1.75 },
      areaStyle: index === 0 ? { opacity: 0.08 } : undefined,
      markLine: {
        symbol: "none",
        lineStyle: { color: theme.bad, type: "dashed" },
        label: { position: "end", distance: 2, color: theme.bad, fontSize: 11 },
        data: (index === 0 ? marks : []).map((mark) => ({
          xAxis: mark.timeMs,
          label: { formatter: () => mark.label },
        })),
      },
    };
  });

  const highest = Math.max(0, ...values.map((each) => Math.max(...each.values())));
  const kept = keptMarks(theme, props.kept ?? [], ({ time }) =>
    Number(time) >= startMs && Number(time) <= endMs ? [Number(time), 0] : undefined,
  );

  const option: EChartsOption = {
    grid: { left: 64, right: 16, top: marks.length > 0 ? 20 : 12, bottom: 26 },
    xAxis: {
      ...axisStyle(theme),
      type: "time",
      min: startMs,
      max: endMs,
      minInterval: 60_000,
      splitNumber: 4,
      splitLine: { show: false },
      axisLabel: { ...axisStyle(theme).axisLabel, padding: [0, 6], formatter: timeLabel },
    },
    yAxis: {
      ...axisStyle(theme, format),
      type: "value",
      splitNumber: 4,
      ...(!stacked &&
        axisUpTo(Math.max(highest, props.topUs ?? 0), heightPx / 30, format === bytes)),
    },
    tooltip: {
      trigger: "axis",
      formatter: (hovered) => {
        // Not by its index, which may be of a kept step, or of the chart before a drag.
        const { axisValue = startMs } = (hovered as Hovered[])[0] ?? {};
        const timeMs = known.findLast((time) => time <= axisValue) ?? startMs;
        return tooltip(
          moment(timeMs),
          lines.map(({ name, hue }, i) => ({ name, hue, value: format(values[i]?.get(timeMs)) })),
        );
      },
    },
    series: [...series, kept.series],
  };
  const onDrag = (fromMs: number, toMs: number) => {
    const from = Math.floor(Math.max(fromMs, startMs) / stepMs) * stepMs;
    const to = Math.ceil(Math.min(toMs, endMs) / stepMs) * stepMs;
    if (from < to) onRange(rangeOf(new Date(from), new Date(to)));
  };
  return (
    <>
      <Chart
        label={label}
        heightPx={heightPx}
        option={option}
        onDrag={onDrag}
        onPick={(point) => follow(kept.linkOf(point))}
      />
      {lines.length > 1 && !stacked && (
        <Legend items={kept.any ? [...lines, KEPT_LEGEND] : lines} />
      )}
    </>
  );
}
