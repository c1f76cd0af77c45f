import type { EChartsOption } from "echarts";

import { count, type Format, percent, trimmed } from "../ui/format";
import { type Hue, useTheme } from "../ui/theme";
import { axisStyle, Chart, type Hovered, tooltip } from "./chart";

export interface Bucket {
  from: number;
  to: number;
  count: number;
}

interface HistogramProps {
  label: string;
  buckets: Bucket[];
  format: Format;
  /** What is counted, such as "Calls". */
  noun: string;
  hue?: Hue;
}

export function Histogram({ label, buckets, format, noun, hue = "blue" }: HistogramProps) {
  const theme = useTheme();
  const total = buckets.reduce((sum, bucket) => sum + bucket.count, 0);
  const option: EChartsOption = {
    xAxis: {
      ...axisStyle(theme),
      type: "category",
      splitLine: { show: false },
      data: buckets.map((bucket) => trimmed(format)(bucket.from)),
    },
    yAxis: { ...axisStyle(theme, count), type: "value", splitNumber: 3, minInterval: 1 },
    tooltip: {
      trigger: "axis",
      formatter: (hovered) => {
        const bucket = buckets[(hovered as Hovered[])[0]?.dataIndex ?? 0];
        return tooltip(`${format(bucket?.from)} to ${format(bucket?.to)}`, [
          { name: noun, value: count(bucket?.count) },
          { name: "Share", value: percent((bucket?.count ?? 0) / total) },
        ]);
      },
    },
    series: {
      type: "bar",
      color: theme[hue],
      barCategoryGap: "12%",
      barMaxWidth: 56,
      cursor: "default",
      data: buckets.map((bucket) => bucket.count),
    },
  };
  return <Chart label={label} heightPx={190} option={option} />;
}
