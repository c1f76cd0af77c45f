import { highestUs, StepChart, type StepTimes, useStepTimes } from "../charts/step_chart";
import { call, downloadCsv, type Request } from "../data/api";
import { useRuns } from "../data/listings";
import type * as pb from "../data/protos";
import { type Query, useQuery } from "../data/query";
import { change, type Subject, selectorOf, useRoute } from "../data/route";
import { opLink, ScopedName } from "../ui/cells";
import { Download, Segments, Select } from "../ui/controls";
import { bytes, count, counted, duration, percent, sideName, signed, UNKNOWN } from "../ui/format";
import {
  Answer,
  Empty,
  isOtherRange,
  Notes,
  OtherRange,
  Panel,
  type Stat,
  Stats,
} from "../ui/panel";
import { RangePicker } from "../ui/range_picker";
import { type Column, figure, ListTable, minor, text } from "../ui/table";
import { PARTS } from "./breakdown";

const MOST_ROWS = 2000;

const VERDICTS: Record<pb.Verdict, [string, Stat["tone"]?]> = {
  VERDICT_INCREASED: ["slower", "bad"],
  VERDICT_DECREASED: ["faster", "good"],
  VERDICT_ADDED: ["added", "bad"],
  VERDICT_REMOVED: ["removed", "good"],
  VERDICT_WITHIN_NOISE: ["noise"],
  VERDICT_UNSPECIFIED: ["unclear"],
  UNRECOGNIZED: [UNKNOWN],
};

function interval(time?: pb.TimeChange): string {
  if (time?.change_low_us === undefined) return UNKNOWN;
  return `${signed(duration)(time.change_low_us)} to ${signed(duration)(time.change_high_us)}`;
}

function columnsOf(byType: boolean): Column<pb.OpChange>[] {
  const verdict = (row: pb.OpChange) => VERDICTS[row.self_time?.verdict ?? "UNRECOGNIZED"];
  return [
    {
      title: "Name",
      hint: "In order of the size of the change, less its noise.",
      value: (row) => row.name,
      cell: ({ name, kind, self_time: time }) => {
        const opens = !byType && kind !== "OP_KIND_IDLE" && time?.verdict !== "VERDICT_REMOVED";
        return <ScopedName name={name} link={opens ? opLink(name) : undefined} />;
      },
    },
    {
      ...text(
        "Verdict",
        "Of the rows called slower or faster, at most 5% are expected to be so by chance. Unclear means too few steps.",
        (row) => verdict(row)[0],
        96,
      ),
      cell: (row) => <span class={`badge ${verdict(row)[1] ?? ""}`}>{verdict(row)[0]}</span>,
    },
    minor(text("Side", "The accelerator, or its host.", (row) => sideName(row.side), 64)),
    minor(
      figure("Base", "Self time per step in the base.", (row) => row.self_time?.base_us, duration),
    ),
    minor(
      figure(
        "New",
        "Self time per step in the new steps.",
        (row) => row.self_time?.new_us,
        duration,
      ),
    ),
    figure("Change", "New less base.", (row) => row.self_time?.change_us, signed(duration), 92),
    figure("%", "Of the base.", (row) => row.self_time?.relative_change, signed(percent), 88),
    {
      title: "95% interval",
      hint: "Where the true change lies, by Welch's method.",
      widthPx: 184,
      numeric: true,
      cell: (row) => <span class="muted">{interval(row.self_time)}</span>,
    },
    figure(
      "Share",
      "Of the change in traced step time. Ops overlap, so shares need not add up to 100%.",
      (row) => row.share_of_change,
      percent,
      76,
    ),
  ];
}

const [OP_COLUMNS, TYPE_COLUMNS] = [columnsOf(false), columnsOf(true)];

function Changes({ reply }: { reply: pb.CompareResponse }) {
  const { step_time: step, breakdown, peak_memory: memory } = reply;
  const stat = (title: string, hint: string, time?: pb.TimeChange): Stat | false => {
    if (!time || time.base_us + time.new_us === 0) return false;
    const [verdict, tone] = VERDICTS[time.verdict];
    return {
      title,
      tone,
      hint: `${hint} The 95% interval of its change: ${interval(time)}.`,
      value:
        time === step && time.relative_change !== undefined
          ? signed(percent)(time.relative_change)
          : signed(duration)(time.change_us),
      detail: `${duration(time.base_us)} → ${duration(time.new_us)} · ${verdict}`,
    };
  };
  return (
    <Stats
      stats={[
        stat("Step time", "The mean, without warm-up.", step),
        ...PARTS.filter(({ name }) => name !== "unknown" || breakdown?.unknown).map(
          ({ name, hint }) =>
            stat(name.charAt(0).toUpperCase() + name.slice(1), hint, breakdown?.[name]),
        ),
        memory !== undefined && {
          title: "Peak memory",
          hint: "The most that one allocator held in an average step.",
          tone: VERDICTS[memory.verdict][1],
          value: signed(bytes)(memory.change_bytes),
          detail: `${bytes(memory.base_bytes)} → ${bytes(memory.new_bytes)}`,
        },
      ]}
    />
  );
}

/** The traced steps behind the rows or, without rows, all of the side's. */
function stepsOf({ rows }: pb.CompareResponse, side?: pb.ComparedSteps): number {
  return (rows.length > 0 ? side?.op_steps : side?.steps) ?? 0;
}

function Result({ subject, base }: { subject: Subject; base: Subject }) {
  const byType = useRoute().group === "type";
  const request = (): Request<"compare"> => ({
    selector: selectorOf(subject),
    base: selectorOf(base),
    group_by: byType ? "GROUP_BY_TYPE" : "GROUP_BY_OP",
  });
  const query = useQuery([subject, base, byType], (signal) =>
    call("compare", { ...request(), page_size: MOST_ROWS }, signal),
  );
  const save = () => downloadCsv("compare", request(), [base.run, "to", subject.run].join("-"));
  return (
    <>
      {query.data && <OtherRange of={query.data} />}
      {query.data?.step_time && <Changes reply={query.data} />}
      <Panel
        title="What changed"
        hint="Each op's self time per step, counting 0 for a step in which it did not run."
        tools={
          <>
            <Segments
              label="Group by"
              value={byType ? "type" : ""}
              options={[
                ["", "By op"],
                ["type", "By type"],
              ]}
              onChange={(group) => change({ group })}
            />
            <Download label="CSV" hint="Saves these rows with every column." start={save} />
          </>
        }
      >
        <Answer query={query} heightPx={320} lead={false}>
          {(reply) => (
            <>
              {reply.rows.length > 0 ? (
                <ListTable
                  label="Changes"
                  columns={byType ? TYPE_COLUMNS : OP_COLUMNS}
                  rows={reply.rows}
                  maxRows={16}
                />
              ) : (
                <Empty>
                  {reply.notes.some(isOtherRange)
                    ? "Ops cannot be compared for these ranges."
                    : "Ops can be compared only if both sides have traced steps."}
                </Empty>
              )}
              <p class="notes">
                {counted(stepsOf(reply, reply.new_steps), "traced step")} against{" "}
                {count(stepsOf(reply, reply.base_steps))} in the base.{" "}
                {reply.next_page_token &&
                  `These are the first ${count(reply.rows.length)} of ${count(reply.total_rows)} rows.`}
              </p>
              <Notes of={reply} />
            </>
          )}
        </Answer>
      </Panel>
    </>
  );
}

interface SideProps {
  title: string;
  subject: Subject;
  runs: pb.RunInfo[];
  times: Query<StepTimes>;
  topUs: number;
  onRun: (run: string) => void;
  onRange: (range: Subject) => void;
}

function Selection({ title, subject, runs, times, topUs, onRun, onRange }: SideProps) {
  return (
    <Panel
      half
      title={title}
      hint="Step time. Drag over it to choose this side's range."
      tools={
        <>
          <Select
            label={`${title} run`}
            value={subject.run}
            options={runs.map(({ name }) => [name, name])}
            onChange={onRun}
          />
          <RangePicker label={`${title} range`} subject={subject} onChange={onRange} />
        </>
      }
    >
      <StepChart query={times} topUs={topUs} heightPx={120} onRange={onRange} />
    </Panel>
  );
}

function Comparison({ subject, runs }: { subject: Subject; runs: pb.RunInfo[] }) {
  const route = useRoute();
  // By default, the run before this one.
  const others = [...runs.slice(runs.findIndex(({ name }) => name === subject.run)), ...runs];
  const run = route.base ?? others.find(({ name }) => name !== subject.run)?.name ?? subject.run;
  const base = { ...subject, run, since: undefined, from: route.base_from, to: route.base_to };
  const [baseTimes, newTimes] = [useStepTimes(base), useStepTimes(subject)];
  const both = { runs, topUs: Math.max(highestUs(baseTimes.data), highestUs(newTimes.data)) };
  return (
    <div class="grid">
      <Selection
        {...both}
        title="Base"
        subject={base}
        times={baseTimes}
        onRun={(name) => change({ base: name, base_from: undefined, base_to: undefined })}
        onRange={({ from, to }) => change({ base: run, base_from: from, base_to: to })}
      />
      <Selection
        {...both}
        title="New"
        subject={subject}
        times={newTimes}
        onRun={(name) => change({ base: run, run: name, from: undefined, to: undefined })}
        onRange={change}
      />
      {JSON.stringify(base) === JSON.stringify(subject) ? (
        <Empty>
          Both sides are the same steps. Choose another run, or drag over each chart to compare two
          ranges of this one.
        </Empty>
      ) : (
        <Result subject={subject} base={base} />
      )}
    </div>
  );
}

export function Compare({ subject }: { subject: Subject }) {
  return (
    <Answer query={useRuns(subject.model)} heightPx={480}>
      {(runs) => <Comparison subject={subject} runs={runs} />}
    </Answer>
  );
}
