import { StepChart, useStepTimes } from "../charts/step_chart";
import { useWorkers } from "../data/listings";
import type { GetSummaryResponse, Note, OpRow, TimeRange } from "../data/protos";
import { useRpc } from "../data/query";
import { change, type Subject, useRoute, viewLink } from "../data/route";
import { Share } from "../ui/cells";
import { Segments } from "../ui/controls";
import * as format from "../ui/format";
import { Name, Neighbours } from "../ui/name";
import { Answer, Empty, NO_TRACES, Notes, Panel, Stats } from "../ui/panel";
import { Breakdown } from "./breakdown";
import { Findings, shiftLink } from "./findings";
import { typeLink } from "./grouping";
import { KeptLinks, Layer } from "./layer";
import { RunAlert } from "./run_status";
import { WallTime } from "./wall_time";

const { bytes, count, decimal, duration, flopRate, moment, percent, signed } = format;

/** Which steps all the figures below are of, and the labels that their workers share. */
function Selected({ subject, range }: { subject: Subject; range?: TimeRange }) {
  const { model, run, worker, label } = subject;
  const workers = useWorkers({ model, run, worker, label }).data ?? [];
  const shared = Object.entries(workers[0]?.labels ?? {})
    .filter(([key, value]) => workers.every(({ labels }) => labels[key] === value))
    .sort();
  const when =
    range &&
    (range.start_time ?? range.end_time) &&
    format.period(range.start_time, range.end_time);
  return (
    <header class="heading">
      <h1>{[run, worker, label, when].filter(Boolean).join(" · ")}</h1>
      <ul class="labels" aria-label="Labels">
        {shared.map(([key, value]) => (
          <li key={key} class="chip">
            <span class="muted">{key}</span> {value}
          </li>
        ))}
      </ul>
    </header>
  );
}

function Figures({ summary }: { summary: GetSummaryResponse }) {
  const repeatsAreUnknown = summary.notes.some(({ code }) => code === "NOTE_CODE_REPEATS_UNKNOWN");
  const { step_time: time, allocators, flop_utilization: utilization } = summary;
  return (
    <Stats
      stats={[
        {
          title: "Step time",
          hint: "The mean, from timings if workers send them, and else from traced steps.",
          value: duration(time?.avg_us),
          detail: `p50 ${duration(time?.p50_us)} · p99 ${duration(time?.p99_us)}`,
        },
        summary.examples_per_second !== undefined && {
          title: "Throughput",
          hint: "Each worker's examples over its step time, summed over workers.",
          value: decimal(summary.examples_per_second),
          detail: "examples/s",
        },
        summary.tokens_per_second !== undefined && {
          title: "Tokens",
          hint: "MFU is tokens a second times the model's FLOPs per token, over all devices' peak.",
          value: `${decimal(summary.tokens_per_second)}/s`,
          detail: summary.mfu === undefined ? undefined : `${percent(summary.mfu)} MFU`,
        },
        summary.goodput !== undefined && {
          title: "Goodput",
          hint: "Useful steps over the wall time since the run was launched.",
          value: `${repeatsAreUnknown ? "≤ " : ""}${percent(summary.goodput)}`,
          detail: format.counted(summary.attempts, "attempt"),
        },
        {
          title: "Traced steps",
          hint: "Summed over workers. Timed steps report only their duration.",
          value: count(summary.steps),
          detail: `${count(summary.timed_steps)} timed`,
        },
        {
          title: "Workers",
          hint: "Those that ran the selected steps.",
          value: count(summary.workers),
          detail: summary.device_type,
        },
        summary.achieved_gflops_per_second !== undefined && {
          title: "FLOP rate",
          hint: "The FLOPs that a step's ops executed over its time, per device, idle included. Its share of the peak is HFU, not MFU.",
          value: flopRate(summary.achieved_gflops_per_second),
          detail: utilization === undefined ? "peak unknown" : `${percent(utilization)} of peak`,
        },
        Boolean(summary.flop_coverage) && {
          title: "FLOPs counted",
          hint: "The share of compute time that has a FLOP count. The rate is unknown if heavy work without one takes over a fifth.",
          value: percent(summary.flop_coverage),
          detail: "of compute time",
        },
        allocators.length > 0 && {
          title: "Peak memory",
          hint: "The most that one allocator held in a step.",
          value: bytes(Math.max(...allocators.map((each) => each.max_peak_bytes))),
          detail: `${bytes(summary.allocated_bytes_per_step)} allocated a step`,
        },
        {
          title: "Ops",
          hint: "Distinct names that ran.",
          value: count(summary.ops_observed),
          detail: summary.ops_defined ? `${count(summary.ops_defined)} in the graph` : undefined,
        },
      ]}
    />
  );
}

function SideTypes({ side, rows, shown }: { side: string; rows: OpRow[]; shown: number }) {
  const isIdle = (row: OpRow) => row.kind === "OP_KIND_IDLE";
  const busy = rows.filter((row) => !isIdle(row));
  const busyUs = busy.reduce((sum, row) => sum + (row.self_time_per_step_us ?? 0), 0);
  return (
    <div class="side">
      <h3>
        <a href={viewLink("ops", { side, group: "type" })}>{side === "host" ? "Host" : "Device"}</a>
        <span class="muted">{duration(busyUs)} of ops a step</span>
      </h3>
      {[...busy.slice(0, shown), ...rows.filter(isIdle)].map((row) => (
        <div key={row.rank}>
          <Name name={row.name} link={isIdle(row) ? undefined : typeLink(row.name, { side })} />
          <span class="number">{duration(row.self_time_per_step_us)}</span>
          <Share
            fraction={row.self_time_fraction}
            hue={isIdle(row) ? "grey" : side === "host" ? "blue" : "green"}
          />
        </div>
      ))}
    </div>
  );
}

function HostAndDevice({ subject }: { subject: Subject }) {
  const types = useRpc("getOpTable", subject, { group_by: "GROUP_BY_TYPE" });
  return (
    <Panel
      half
      title="Host against device"
      hint="Each side's self time per step, by op type. Devices add up, and ops that overlap count in full, so a side can exceed the step time."
    >
      <Answer query={types} heightPx={224}>
        {({ rows }) => {
          if (rows.length === 0) return <Empty>{NO_TRACES}</Empty>;
          const sides = Map.groupBy(rows, (row) => format.sideName(row.side));
          return (
            <Neighbours names={rows.map((row) => row.name)}>
              {[...sides].map(([side, own]) => (
                <SideTypes key={side} side={side} rows={own} shown={sides.size > 1 ? 4 : 7} />
              ))}
              {!sides.has("device") && <p class="notes">No op ran on an accelerator.</p>}
            </Neighbours>
          );
        }}
      </Answer>
    </Panel>
  );
}

export function Overview({ subject }: { subject: Subject }) {
  const { axis } = useRoute();
  const findings = useRpc("getFindings", subject);
  const summary = useRpc("getSummary", subject);
  const times = useStepTimes(subject, axis);
  const shifts = useRpc("findShifts", subject).data?.shifts ?? [];
  const isNew = ({ code }: Note) => !findings.data?.notes.some((note) => note.code === code);
  return (
    <div class="grid">
      <RunAlert subject={subject} />
      <Selected subject={subject} range={summary.data?.range} />
      <Findings subject={subject} query={findings} shifts={shifts} />
      <Answer query={summary} heightPx={82}>
        {(reply) => <Figures summary={reply} />}
      </Answer>
      <Panel
        title="Step time"
        hint="Over all selected workers. A dashed line marks a lasting change."
        tools={
          <>
            <span class="muted">Drag to set the range for every view</span>
            <Segments
              label="Axis"
              value={times.data && "steps" in times.data ? "step" : "time"}
              options={[
                ["time", "By time"],
                ["step", "By step"],
              ]}
              onChange={(value) => change({ axis: value })}
            />
          </>
        }
      >
        <StepChart query={times} heightPx={190} shifts={shifts} onRange={change} />
        <ul class="notes">
          {shifts.slice(-3).map((shift) => (
            <li key={shift.message} class="links">
              <span>
                {moment(shift.time)}: from {duration(shift.before_us)} to {duration(shift.after_us)}{" "}
                ({signed(percent)(shift.relative_change)}).
              </span>
              <Layer layer={shift.layer} />
              <a href={shiftLink(shift, shifts)}>See what changed</a>
              <KeptLinks {...shift} kept_step={shift.kept_step_after} />
            </li>
          ))}
        </ul>
      </Panel>
      <WallTime summary={summary.data} />
      <Breakdown subject={subject} summary={summary} />
      <HostAndDevice subject={subject} />
      {summary.data && <Notes of={{ notes: summary.data.notes.filter(isNew) }} />}
    </div>
  );
}
