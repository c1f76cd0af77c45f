import { useEffect } from "preact/hooks";

import { highestUs, StepChart, type StepTimes, useStepTimes } from "../charts/step_chart";
import { call, downloadCsv, type Request } from "../data/api";
import { useRuns } from "../data/listings";
import type * as pb from "../data/protos";
import { type Query, useQuery } from "../data/query";
import { change, type Route, type Subject, selectorOf, useRoute } from "../data/route";
import { type Column, minor } from "../ui/columns";
import { Download, Select } from "../ui/controls";
import { bytes, count, counted, duration, percent, signed } from "../ui/format";
import { ListTable } from "../ui/list_table";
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
import { CHANGE, changedParts, changeName, interval, VERDICTS } from "./changes";
import { defaultSides, Sides } from "./compared_sides";
import { GroupControls, groupingOf, ScopeTrail } from "./grouping";

const MOST_ROWS = 2000;

function columnsOf(route: Route): Column<pb.OpChange>[] {
  return [
    changeName(route, "In order of the size of the change, less its noise."),
    CHANGE.verdict,
    CHANGE.side,
    CHANGE.base,
    minor(CHANGE.new),
    CHANGE.change,
    CHANGE.relative,
    CHANGE.interval,
    CHANGE.share,
  ];
}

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
        ...changedParts(breakdown).map(({ title, hint, time }) => stat(title, hint, time)),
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

function Result({ subject, base, runs }: { subject: Subject; base: Subject; runs: pb.RunInfo[] }) {
  const route = useRoute();
  const grouping = groupingOf(route);
  const request = (): Request<"compare"> => ({
    selector: selectorOf(subject),
    base: selectorOf(base),
    ...grouping,
  });
  const query = useQuery([subject, base, grouping], (signal) =>
    call("compare", { ...request(), page_size: MOST_ROWS }, signal),
  );
  const save = () => downloadCsv("compare", request(), [base.run, "to", subject.run].join("-"));
  return (
    <>
      {query.data && !query.loading && (
        <Sides subject={subject} base={base} runs={runs} reply={query.data} />
      )}
      {query.data && <OtherRange of={query.data} />}
      {query.data?.step_time && <Changes reply={query.data} />}
      <Panel
        title="What changed"
        hint="Each op's self time per step, counting 0 for a step in which it did not run."
        tools={
          <>
            <GroupControls />
            <Download label="CSV" hint="Saves these rows with every column." start={save} />
          </>
        }
      >
        <ScopeTrail />
        <Answer query={query} heightPx={320} lead={false}>
          {(reply) => (
            <>
              {reply.rows.length > 0 ? (
                <ListTable
                  label="Changes"
                  columns={columnsOf(route)}
                  rows={reply.rows}
                  maxRows={16}
                />
              ) : (
                <Empty>
                  {reply.notes.some(isOtherRange)
                    ? "Ops cannot be compared for these ranges."
                    : route.scope && reply.traced_step_time
                      ? "No op is in this scope."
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
  const base = {
    ...subject,
    run: route.base,
    since: undefined,
    from: route.base_from,
    to: route.base_to,
  };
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
        onRange={({ from, to }) => change({ base_from: from, base_to: to })}
      />
      <Selection
        {...both}
        title="New"
        subject={subject}
        times={newTimes}
        onRun={(name) => change({ run: name, from: undefined, to: undefined })}
        onRange={change}
      />
      {JSON.stringify(base) === JSON.stringify(subject) ? (
        <Empty>
          Both sides are the same steps. Choose another run, or drag over each chart to compare two
          ranges of this one.
        </Empty>
      ) : (
        <Result subject={subject} base={base} runs={runs} />
      )}
    </div>
  );
}

export function Compare({ subject }: { subject: Subject }) {
  const { base } = useRoute();
  const query = useRuns(subject.model);
  // The URL names the base, so that a link shows the same when other runs arrive.
  useEffect(() => {
    if (!base && query.data) change(defaultSides(subject, query.data), "replace");
  }, [base, subject, query.data]);
  return (
    <Answer query={base || query.failure ? query : { loading: true }} heightPx={480}>
      {(runs) => <Comparison subject={subject} runs={runs} />}
    </Answer>
  );
}
