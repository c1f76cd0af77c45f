// Step time by minute or, for a run too short for that, by step.
import type { EChartsOption } from "echarts";

import { call } from "../data/api";
import { stepLink } from "../data/kept_steps";
import type {
  GetTimeSeriesResponse,
  KeptStep,
  ListStepsResponse,
  Shift,
  StepRow,
} from "../data/protos";
import { type Query, useQuery } from "../data/query";
import { follow, rangeOf, type Subject, selectorOf } from "../data/route";
import { count, duration, moment, percent, signed } from "../ui/format";
import { Answer, Empty, Legend, Notes, OtherRange } from "../ui/panel";
import { useTheme } from "../ui/theme";
import { axisStyle, axisUpTo, Chart, type Hovered, tooltip } from "./chart";
import { KEPT_LEGEND, keptMarks } from "./kept_marks";
import { type Line, TimeChart } from "./time_chart";

const LEAST_WINDOWS = 4;
const MOST_STEPS = 5000;
/** The times of one step's timing and its trace differ by less. */
const MOST_APART_MS = 60_000;

export type StepTimes = { kept: KeptStep[] } & (
  { windows: GetTimeSeriesResponse } | { steps: ListStepsResponse }
);

/** `axis` is "time", "step", or unset for whichever suits the run. */
export function useStepTimes(subject: Subject, axis?: string): Query<StepTimes> {
  return useQuery([subject, axis], async (signal) => {
    const selector = selectorOf(subject);
    const [windows, { steps: kept }] = await Promise.all([
      call("getTimeSeries", { selector, metric: "METRIC_STEP_TIME" }, signal),
      // Of the whole run, since a later step may have the number of one in the range.
      call(
        "listKeptSteps",
        { selector: { ...selector, start_time: undefined, end_time: undefined } },
        signal,
      ),
    ]);
    const enough = (windows.series[0]?.points.length ?? 0) >= LEAST_WINDOWS;
    if (axis === "time" || (axis !== "step" && enough)) return { kept, windows };
    const request = { selector, page_size: MOST_STEPS, newest_first: true };
    const steps = await call("listSteps", request, signal);
    // Windows outlive single steps.
    return steps.steps.length > 0 || axis === "step" ? { kept, steps } : { kept, windows };
  });
}

/** The highest value that is drawn. */
export function highestUs(times?: StepTimes): number {
  if (!times) return 0;
  if ("steps" in times) return Math.max(0, ...times.steps.steps.map((step) => step.duration_us));
  const drawn = times.windows.series.filter(({ name }) => name !== "step_time_max");
  return Math.max(0, ...drawn.flatMap(({ points }) => points.map((point) => point.value)));
}

interface Props {
  heightPx: number;
  /** Lets two charts share a scale. */
  topUs?: number;
  shifts?: Shift[];
  onRange: (range: Subject) => void;
}

const NO_STEPS = <Empty>No steps fall in this range.</Empty>;

type Drawn<Reply> = Props & { reply: Reply; kept: KeptStep[] };

function ByStep({ reply, kept, heightPx, topUs, onRange }: Drawn<ListStepsResponse>) {
  const theme = useTheme();
  const steps = reply.steps.toReversed();
  if (steps.length === 0) return NO_STEPS;
  const numbered = steps.every((step) => step.step !== undefined);
  const xOf = (index: number) => (numbered ? (steps[index]?.step ?? 0) : index);
  const marks = keptMarks(theme, kept, ({ step, time, workers }) => {
    const apartMs = (row: StepRow) => Math.abs(Number(row.time) - Number(time));
    const [index] =
      [...steps.entries()]
        .filter(([, row]) => row.step === step && workers.includes(row.worker))
        .filter(([, row]) => apartMs(row) < (step === undefined ? 1 : MOST_APART_MS))
        .sort(([, a], [, b]) => b.duration_us - a.duration_us)[0] ?? [];
    return index === undefined ? undefined : [xOf(index), steps[index]?.duration_us ?? 0];
  });
  const onPick = (point: Hovered) => {
    const step = steps[point.dataIndex];
    follow(marks.linkOf(point) ?? (step?.step === undefined ? undefined : stepLink(step, kept)));
  };
  const option: EChartsOption = {
    grid: { left: 64, right: 16, top: 12, bottom: 40 },
    xAxis: {
      ...axisStyle(theme, count),
      type: "value",
      name: numbered ? "Step" : "Steps in order of time",
      nameGap: 24,
      min: ({ min }) => min - 0.5,
      max: ({ max }) => max + 0.5,
      minInterval: 1,
      splitLine: { show: false },
      axisLabel: { ...axisStyle(theme, count).axisLabel, showMinLabel: false, showMaxLabel: false },
    },
    yAxis: {
      ...axisStyle(theme, duration),
      ...axisUpTo(topUs ?? highestUs({ kept, steps: reply }), heightPx / 30),
      type: "value",
    },
    tooltip: {
      trigger: "item",
      formatter: (hovered) => {
        const step = steps[(hovered as Hovered).dataIndex];
        return tooltip(`Step ${count(step?.step)}${step?.warmup ? " (warm-up)" : ""}`, [
          { name: "Step time", value: duration(step?.duration_us) },
          { name: "Worker", value: step?.worker ?? "" },
          { name: "Time", value: moment(step?.time) },
        ]);
      },
    },
    series: [
      {
        type: "scatter",
        color: theme.blue,
        symbolSize: steps.length > 300 ? 4 : 8,
        progressive: 0,
        data: steps.map((step, index) => [xOf(index), step.duration_us]),
      },
      marks.series,
    ],
  };
  const onDrag = (from: number, to: number) => {
    const times = steps
      .filter((_, index) => xOf(index) >= from && xOf(index) <= to)
      .map((step) => Number(step.time));
    if (times.length === 0) return;
    onRange(rangeOf(new Date(Math.min(...times)), new Date(Math.max(...times) + 1)));
  };
  return (
    <>
      <Chart
        label="Step time by step"
        heightPx={heightPx + 24}
        option={option}
        onDrag={onDrag}
        onPick={onPick}
      />
      {marks.any && <Legend items={[KEPT_LEGEND]} />}
      {reply.next_page_token && <p class="notes">These are the newest {count(steps.length)}.</p>}
      <Notes of={{ notes: reply.notes }} />
    </>
  );
}

function ByTime({ reply, shifts = [], ...props }: Drawn<GetTimeSeriesResponse>) {
  if (!reply.series.some((series) => series.points.length > 0)) return NO_STEPS;
  const named = (name: string) => reply.series.find((series) => series.name === name);
  const lines: Line[] = [
    { name: "mean", hue: "blue", series: named("step_time_avg") },
    { name: "p50", hue: "green", faint: true, series: named("step_time_p50") },
    { name: "p95", hue: "orange", faint: true, series: named("step_time_p95") },
  ];
  const marks = shifts.map((shift) => ({
    timeMs: Number(shift.time),
    label: signed(percent)(shift.relative_change),
  }));
  return (
    <>
      <OtherRange of={reply} />
      <TimeChart
        {...props}
        label="Step time over time"
        reply={reply}
        lines={lines}
        format={duration}
        marks={marks}
      />
      <Notes of={{ notes: reply.notes }} />
    </>
  );
}

export function StepChart({ query, ...props }: Props & { query: Query<StepTimes> }) {
  return (
    <Answer query={query} heightPx={props.heightPx + 24}>
      {(times) =>
        "steps" in times ? (
          <ByStep reply={times.steps} kept={times.kept} {...props} />
        ) : (
          <ByTime reply={times.windows} kept={times.kept} {...props} />
        )
      }
    </Answer>
  );
}
