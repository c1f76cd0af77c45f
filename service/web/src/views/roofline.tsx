import type { EChartsOption, ScatterSeriesOption, SeriesOption } from "echarts";
import { useState } from "preact/hooks";

import { axisStyle, Chart, type Hovered, tooltip } from "../charts/chart";
import { call } from "../data/api";
import type { GetSummaryResponse, OpRow } from "../data/protos";
import { useQuery } from "../data/query";
import { type Subject, selectorOf } from "../data/route";
import { minor } from "../ui/columns";
import { bandwidth, count, decimal, duration, flopRate, percent, trimmed } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, Legend, NO_TRACES, Notes, OtherRange, Panel, Stats } from "../ui/panel";
import { type Hue, useTheme } from "../ui/theme";
import { forRows, OP, PRECISIONS } from "./op_columns";

const MOST_OPS = 3000;
/** Of the longest op's self time. */
const LEAST_PLOTTED = 0.005;
const HUES: Hue[] = ["blue", "orange", "green", "violet", "rose"];
const COLUMNS = [
  ...[OP.name, OP.type, minor(OP.selfPerStep), minor(OP.selfShare)],
  ...[
    OP.rate,
    OP.bandwidth,
    OP.intensity,
    OP.bound,
    minor(OP.ofPeak),
    OP.precision,
    OP.tensorCores,
  ],
];

/** The types that take the most time get a colour each. */
function byType(rows: OpRow[]): { name: string; hue: Hue; rows: OpRow[] }[] {
  const timeUs = (some: OpRow[]) => some.reduce((sum, row) => sum + (row.self_time_us ?? 0), 0);
  const types = [...Map.groupBy(rows, (row) => row.type || "(unknown)")].sort(
    ([, a], [, b]) => timeUs(b) - timeUs(a),
  );
  const others = types.slice(HUES.length).flatMap(([, own]) => own);
  return [
    ...types
      .slice(0, HUES.length)
      .map(([name, rows], i) => ({ name, rows, hue: HUES[i] ?? "grey" })),
    ...(others.length > 0 ? [{ name: "other types", hue: "grey" as const, rows: others }] : []),
  ];
}

/** Leaves out the specks, such as ops on scalars, which would stretch the axes by decades. */
function plotted(rows: OpRow[]): OpRow[] {
  const leastUs = (rows[0]?.self_time_us ?? 0) * LEAST_PLOTTED;
  return rows.filter((row) => (row.self_time_us ?? 0) >= leastUs);
}

/** The powers of ten around `values`. */
function decades(values: number[]): { min: number; max: number } {
  return {
    min: 10 ** Math.floor(Math.log10(Math.min(...values) / 1.1)),
    max: 10 ** Math.ceil(Math.log10(Math.max(...values) * 1.1)),
  };
}

/** The peaks of the precisions in `rows`, other than `peak`, with their names. */
function otherPeaks(rows: OpRow[], peak: number | undefined): Map<number, string> {
  const peaks = new Map<number, string>();
  for (const { precision, peak_gflops_per_second: own } of rows) {
    const name = PRECISIONS[precision];
    if (name && own && own !== peak) peaks.set(own, name);
  }
  return peaks;
}

interface PlotProps {
  rows: OpRow[];
  summary: GetSummaryResponse;
  onPick: (row?: OpRow) => void;
}

function Plot({ rows, summary, onPick }: PlotProps) {
  const theme = useTheme();
  const { peak_gflops_per_second: peak, peak_memory_gb_per_second: peakBandwidth } = summary;
  const ridge = peak && peakBandwidth ? peak / peakBandwidth : undefined;
  const others = otherPeaks(rows, peak);
  const peaks = [...(peak ? [peak] : []), ...others.keys()];
  const ridges = peakBandwidth ? peaks.map((each) => each / peakBandwidth) : [];
  const x = decades([...rows.map((row) => row.flops_per_byte ?? 1), ...ridges]);
  const y = decades([...rows.map((row) => row.gflops_per_second ?? 1), ...peaks]);
  const roofAt = (intensity: number, top: number | undefined) =>
    Math.min(top ?? Infinity, (peakBandwidth ?? Infinity) * intensity);
  const longestUs = Math.max(...rows.map((row) => row.self_time_us ?? 0)) || 1;
  const groups = byType(rows);

  const series: SeriesOption[] = groups.map((group, index): ScatterSeriesOption => ({
    type: "scatter",
    color: theme[group.hue],
    z: 10 - index,
    progressive: 0,
    itemStyle: { opacity: 0.7, borderColor: theme.panel, borderWidth: 0.5 },
    data: group.rows.map((row) => ({
      value: [row.flops_per_byte ?? 1, row.gflops_per_second ?? 1],
      symbolSize: 4 + 16 * Math.sqrt((row.self_time_us ?? 0) / longestUs),
    })),
  }));
  if (peak ?? peakBandwidth) {
    series.push({
      type: "line",
      silent: true,
      symbol: "none",
      lineStyle: { color: theme.text, width: 1.5 },
      data: [x.min, ridge ?? x.min, x.max].map((intensity) => [intensity, roofAt(intensity, peak)]),
    });
  }
  for (const [top, name] of others) {
    const corner = peakBandwidth ? top / peakBandwidth : x.min;
    series.push({
      type: "line",
      silent: true,
      symbol: "none",
      lineStyle: { color: theme.text, width: 1, type: "dashed" },
      endLabel: {
        show: true,
        formatter: name,
        color: theme.text,
        align: "right",
        offset: [-8, -8],
      },
      data: [x.min, corner, x.max].map((intensity) => [intensity, roofAt(intensity, top)]),
    });
  }
  const rowOf = ({ seriesIndex = 0, dataIndex }: Hovered) => groups[seriesIndex]?.rows[dataIndex];
  const option: EChartsOption = {
    grid: { left: 96, right: 24, top: 12, bottom: 44 },
    xAxis: { ...axisStyle(theme, decimal), ...x, type: "log", name: "FLOPs per byte", nameGap: 28 },
    yAxis: { ...axisStyle(theme, flopRate), ...y, type: "log" },
    tooltip: {
      trigger: "item",
      formatter: (hovered) => {
        const row = rowOf(hovered as Hovered);
        const top = row?.peak_gflops_per_second;
        const reached = (row?.gflops_per_second ?? 0) / roofAt(row?.flops_per_byte ?? 1, top);
        return tooltip(row?.name ?? "", [
          { name: "Type", value: row?.type ?? "" },
          { name: "Self/step", value: duration(row?.self_time_per_step_us) },
          { name: "FLOP rate", value: flopRate(row?.gflops_per_second) },
          { name: "FLOP/byte", value: decimal(row?.flops_per_byte) },
          { name: "Of its roof", value: percent(top && peakBandwidth ? reached : undefined) },
        ]);
      },
    },
    series,
  };
  return (
    <>
      <Chart
        label="Each op's FLOP rate against its FLOPs per byte"
        heightPx={340}
        option={option}
        onPick={(point) => onPick(rowOf(point))}
      />
      <Legend items={groups} />
    </>
  );
}

function Peaks({ summary }: { summary: GetSummaryResponse }) {
  const { peak_gflops_per_second: peak, peak_memory_gb_per_second: peakBandwidth } = summary;
  return (
    <Stats
      stats={[
        {
          title: "Achieved",
          hint: "A step's FLOPs over its time, per device, idle included.",
          value: flopRate(summary.achieved_gflops_per_second),
          detail:
            summary.flop_utilization === undefined
              ? undefined
              : `${percent(summary.flop_utilization)} of peak`,
        },
        {
          title: "FLOPs counted",
          hint: "The share of compute time that has a FLOP count.",
          value: percent(summary.flop_coverage),
          detail: "of compute time",
        },
        {
          title: "Peak rate",
          hint: "The flat part of the roof: what the worker pushed, or its device's rate in the run's precision.",
          value: trimmed(flopRate)(peak),
          detail: summary.device_type,
        },
        {
          title: "Peak bandwidth",
          hint: "The sloping part of the roof. An op whose data stays in a cache can lie above it.",
          value: trimmed(bandwidth)(peakBandwidth),
        },
        {
          title: "Ridge point",
          hint: "Ops to its left are bound by memory, and ops to its right by compute.",
          value: decimal(peak && peakBandwidth ? peak / peakBandwidth : undefined),
          detail: "FLOPs per byte",
        },
      ]}
    />
  );
}

export function Roofline({ subject }: { subject: Subject }) {
  const [picked, setPicked] = useState<{ row: OpRow }>();
  const query = useQuery(subject, async (signal) => {
    const selector = selectorOf(subject);
    const summary = await call("getSummary", { selector }, signal);
    // The summary's peaks are those of this side.
    const side = summary.device_time_per_step_us ? "SIDE_DEVICE" : "SIDE_HOST";
    const request = { selector, side, exclude_idle: true, page_size: MOST_OPS } as const;
    const table = await call("getOpTable", request, signal);
    const rows = table.rows.filter((row) => row.flops_per_byte && row.gflops_per_second);
    return { summary, table, rows };
  });
  return (
    <Answer query={query} heightPx={480}>
      {({ summary, table, rows }) => (
        <div class="grid">
          <OtherRange of={table} />
          {rows.length > 0 && <Peaks summary={summary} />}
          <Panel
            title="Roofline"
            hint="A dot is an op, and its area the op's time; choose one for its row. The line is the most that the device could do at each intensity; a dashed one is for ops of another precision."
          >
            {rows.length > 0 ? (
              <Plot
                rows={plotted(rows)}
                summary={summary}
                onPick={(row) => setPicked(row && { row })}
              />
            ) : (
              <Empty>
                {table.steps > 0
                  ? "No op has FLOP figures. They need shapes in the profile: in PyTorch, record_shapes=True."
                  : NO_TRACES}
              </Empty>
            )}
            {table.next_page_token && (
              <p class="notes">
                Only the {count(table.rows.length)} ops with the most self time are examined.
              </p>
            )}
            {plotted(rows).length < rows.length && (
              <p class="notes">
                Ops that take under {percent(LEAST_PLOTTED)} of the longest one's time are only in
                the table.
              </p>
            )}
            <Notes of={{ notes: summary.notes, range: table.range }} />
          </Panel>
          {rows.length > 0 && (
            <Panel title="Ops with FLOP figures">
              <ListTable
                label="Ops with FLOP figures"
                columns={forRows(COLUMNS, rows)}
                goTo={picked}
                rows={rows}
                fullShare={rows[0]?.self_time_fraction}
              />
            </Panel>
          )}
        </div>
      )}
    </Answer>
  );
}
