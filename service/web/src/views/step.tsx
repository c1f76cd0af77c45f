// One step: its timing and, if it is kept, its timeline and its ops against another step's.
import { useEffect } from "preact/hooks";

import { call } from "../data/api";
import {
  parseStep,
  placeOf,
  reasonsOf,
  splitWorkers,
  stepLink,
  type StepRequest,
} from "../data/kept_steps";
import type { GetStepResponse, KeptStep, StepRow } from "../data/protos";
import { refreshAll, useQuery, useRpc } from "../data/query";
import { change, type Route, type Subject, selectorOf, useRoute } from "../data/route";
import { layerSearch } from "../data/scopes";
import { type Column, figure, minor, named, text } from "../ui/columns";
import { Select } from "../ui/controls";
import { count, counted, duration, moment, signed } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, Notes, Panel, Stats } from "../ui/panel";
import { Capture } from "./capture";
import { changedParts } from "./changes";
import { Layer } from "./layer";
import { hasBase, StepOps } from "./step_ops";
import { StepTimeline } from "./step_timeline";

/** What belongs to one step, and must not carry over to the next. */
const AFRESH: Route = { until: undefined, workers: undefined, event: undefined };

const TIMING: Column<StepRow>[] = [
  named("Worker", "The longest comes first.", (row) => row.worker),
  figure(
    "Step time",
    "From its timing, or else its trace.",
    (row) => row.duration_us,
    duration,
    88,
  ),
  figure("Input", "Nothing ran for want of data.", (row) => row.input_us, duration),
  figure("Between", "Other work before the step proper.", (row) => row.between_steps_us, duration),
  figure("GC", "Garbage collection.", (row) => row.garbage_collection_us, duration),
  figure("Compiling", "Compilation.", (row) => row.compilation_us, duration, 88),
  minor(text("Held up at", "Where the loop was, if the step overran.", (row) => row.location)),
];

function nameOf({ step, time }: KeptStep): string {
  return step === undefined ? moment(time) : String(step);
}

function titleOf(kept: KeptStep): string {
  return `${nameOf(kept)} · ${duration(kept.duration_us)} · ${reasonsOf(kept)}`;
}

function KeptTable({ all }: { all: KeptStep[] }) {
  const columns: Column<KeptStep>[] = [
    {
      title: "Step",
      widthPx: 120,
      value: (kept) => kept.step,
      cell: (kept) => (
        <a href={stepLink(kept, all)} tabIndex={-1}>
          {nameOf(kept)}
        </a>
      ),
    },
    figure("Trace", "The longest of its workers'.", (kept) => kept.duration_us, duration),
    text("Kept as", "A recent step goes within minutes.", reasonsOf),
    minor(text("Time", "When it ran.", (kept) => moment(kept.time), 120)),
    minor(figure("Workers", "Those whose events are kept.", (kept) => kept.workers.length, count)),
  ];
  return (
    <Panel title="Kept steps">
      <ListTable label="Kept steps" columns={columns} rows={all.toReversed()} />
    </Panel>
  );
}

function Figures({ reply }: { reply: GetStepResponse }) {
  const { workers, kept, base } = reply;
  const [longest] = workers;
  const against = (us: number, baseUs = 0) =>
    base && hasBase(reply)
      ? `${signed(duration)(us - baseUs)} against step ${nameOf(base)}`
      : undefined;
  return (
    <Stats
      stats={[
        longest !== undefined && {
          title: "Step time",
          hint: "The longest of its workers', from their timings if they send them.",
          value: duration(longest.duration_us),
          detail: `${moment(longest.time)} · ${counted(workers.length, "worker")}`,
        },
        kept !== undefined && {
          title: "Trace",
          hint: "The longest of its workers' traces.",
          value: duration(kept.duration_us),
          detail: against(kept.duration_us, base?.duration_us),
        },
        ...changedParts(reply.breakdown).map(({ title, hint, time }) => ({
          title,
          hint: `${hint} Of an average worker.`,
          value: duration(time.new_us),
          detail: against(time.new_us, time.base_us),
        })),
      ]}
    />
  );
}

function Choosers({ all, shown }: { all: KeptStep[]; shown?: KeptStep }) {
  const { step, base_step } = useRoute();
  const numbered = new Map(all.map((kept) => [kept.step, kept]));
  numbered.delete(undefined);
  const keyOf = (kept: KeptStep) => `${nameOf(kept)} at ${kept.time?.toISOString() ?? ""}`;
  return (
    <>
      <Select
        label="Step"
        value={shown && all.includes(shown) ? keyOf(shown) : step}
        options={all.toReversed().map((kept) => [keyOf(kept), titleOf(kept)])}
        onChange={(key) => {
          const kept = all.find((each) => keyOf(each) === key);
          if (kept) change({ ...AFRESH, ...placeOf(kept, all) });
        }}
      />
      {shown && numbered.size > 1 && (
        <Select
          label="Base"
          value={base_step}
          options={[
            ["", "The typical step"],
            ...[...numbered.values()]
              .reverse()
              .map((kept): [string, string] => [nameOf(kept), titleOf(kept)]),
          ]}
          onChange={(value) => change({ base_step: value })}
        />
      )}
    </>
  );
}

/** The time range does not apply, since a step and its base may lie anywhere in the run. */
function requestOf({ model, run, worker, label, step, until, workers }: Route): StepRequest {
  const selector = selectorOf({ model, run, worker, label, to: until });
  return {
    selector: { ...selector, workers: splitWorkers(workers) ?? selector.workers },
    step: parseStep(step),
  };
}

export function Step({ subject }: { subject: Subject }) {
  const route = useRoute();
  const { model, run, worker, label } = subject;
  const list = useRpc("listKeptSteps", { model, run, worker, label });
  const all = list.data?.steps ?? [];
  const request = requestOf(route);
  const baseStep = parseStep(route.base_step);

  // The URL names the newest step, so that it stays while the job goes on.
  const unnamed = request.step === undefined && !route.until;
  const newest = list.loading ? undefined : all.at(-1);
  const pin = unnamed ? newest?.step : undefined;
  useEffect(() => {
    if (pin !== undefined) change({ step: String(pin) }, "replace");
  }, [pin]);
  const ready = !unnamed || (newest !== undefined && pin === undefined);
  const query = useQuery(
    [request, baseStep, ready],
    async (signal) => {
      const whole = { ...request, base_step: baseStep, page_size: 1 };
      // With its request, so that nothing more is asked about a step until it is known to be kept.
      return ready ? { request, ...(await call("getStep", whole, signal)) } : undefined;
    },
    false,
  );
  const reply = query.data;
  const kept = reply?.kept;
  // With fewer workers chosen, the reply's time may be later than the list's.
  const listed =
    kept &&
    all.findLast((each) => each.step === kept.step && Number(each.time) <= Number(kept.time));

  const onCaptured = (step: number) => {
    change({ ...AFRESH, step: String(step) });
    refreshAll();
  };
  return (
    <div class="grid">
      <section class="panel step" aria-label="Step">
        <header>
          {all.length > 0 && <Choosers all={all} shown={listed ?? kept} />}
          <Capture subject={subject} onCaptured={onCaptured} />
        </header>
        {ready ? (
          <Answer query={query} heightPx={62}>
            {(step) =>
              step && (
                <>
                  <Figures reply={step} />
                  <Layer
                    layer={step.layer}
                    to={{ ...route, scope: step.layer?.scope, search: layerSearch(step.layer) }}
                  />
                  {!step.kept && <Notes of={step} />}
                </>
              )
            }
          </Answer>
        ) : (
          <Answer query={list} heightPx={62}>
            {({ steps }) =>
              steps.length === 0 && (
                <Empty>No step of this run is kept. If the job is running, capture one.</Empty>
              )
            }
          </Answer>
        )}
      </section>
      {kept && (
        <>
          <StepTimeline request={reply.request} kept={kept} workers={(listed ?? kept).workers} />
          <StepOps request={reply.request} baseStep={baseStep} />
        </>
      )}
      {reply && reply.workers.length > 0 && (
        <Panel title="Timing">
          <ListTable label="Timing" columns={TIMING} rows={reply.workers} maxRows={8} />
        </Panel>
      )}
      {ready && !query.loading && !kept && all.length > 0 && <KeptTable all={all} />}
    </div>
  );
}
