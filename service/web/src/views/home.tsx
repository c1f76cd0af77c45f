import { useState } from "preact/hooks";

import { call } from "../data/api";
import { useModels, useRuns } from "../data/listings";
import type { Activity, FindingKind, ModelInfo, RunInfo } from "../data/protos";
import { useQuery } from "../data/query";
import { href, route, useRoute } from "../data/route";
import { type Column, figure, named } from "../ui/columns";
import { matches, Search } from "../ui/controls";
import { ago, count, counted, duration, moment, UNKNOWN } from "../ui/format";
import { hinted } from "../ui/hint";
import { ListTable } from "../ui/list_table";
import { Answer, Empty } from "../ui/panel";
import { inLocalTime } from "../ui/prose";
import { isTroubled, StateBadge } from "../ui/state";
import { findingTitle } from "./findings";
import { FirstSteps } from "./first_steps";

const MODELS_AT_ONCE = 10;
/** How often a run that keeps pushing is examined again. Findings are the costliest query. */
const EXAMINE_MS = 30_000;
const STOPS: FindingKind[] = ["FINDING_KIND_HANG", "FINDING_KIND_STOPPED_WORKER"];

interface RunProps {
  model: string;
  run: RunInfo;
}

/** Changes when the run has news, and once more when it falls silent. */
function revision({ activity }: RunInfo): number {
  const pushedMs = Number(activity?.last_push_time ?? 0);
  return Date.now() - pushedMs > EXAMINE_MS ? pushedMs : Math.floor(pushedMs / EXAMINE_MS);
}

function Health({ model, run }: RunProps) {
  const selector = { model, run: run.name };
  const { data, failure } = useQuery(
    [selector, revision(run), run.state],
    (signal) => call("getFindings", { selector }, signal),
    false,
  );
  if (!data && !failure) return <i class="pending" />;
  // The state's own badge already says that the run stopped.
  const findings = (data?.findings ?? []).filter(
    ({ kind }) => !isTroubled(run.state) || !STOPS.includes(kind),
  );
  const [worst, ...others] = findings;
  if (!worst) {
    if (isTroubled(run.state)) return null;
    return (
      <span
        class={data?.healthy ? "badge good" : "badge"}
        {...hinted(failure?.message ?? data?.message)}
      >
        {!data ? "Unavailable" : data.healthy ? "Healthy" : "Cannot tell"}
      </span>
    );
  }
  return (
    <>
      <span class="badge warn" {...hinted(inLocalTime(worst.message))}>
        {findingTitle(worst)}
      </span>
      {others.length > 0 && (
        <span class="badge warn" {...hinted(others.map(findingTitle).join(", "))}>
          +{others.length}
        </span>
      )}
    </>
  );
}

function Trend({ model, run }: RunProps) {
  const selector = { model, run: run.name };
  const { data, failure } = useQuery(
    [selector, revision(run)],
    (signal) => call("getTimeSeries", { selector, metric: "METRIC_STEP_TIME" }, signal),
    false,
  );
  if (!data) return failure ? <>{UNKNOWN}</> : <i class="pending" />;
  const points = data.series.find((series) => series.name === "step_time_avg")?.points ?? [];
  const values = points.map((point) => point.value);
  const [lowest, highest] = [Math.min(...values), Math.max(...values)];
  // A third of the highest value is the least span, so that noise stays small.
  const [middle, span] = [(lowest + highest) / 2, Math.max(highest - lowest, highest / 3) || 1];
  const line = values.map((value, x) => `${x},${0.5 + (middle - value) / span}`);
  return (
    <span class="trend">
      {values.length > 1 && (
        <svg viewBox={`0 0 ${values.length - 1} 1`} preserveAspectRatio="none" aria-hidden="true">
          <polyline points={line.join(" ")} />
        </svg>
      )}
      <span>{duration(values.at(-1))}</span>
    </span>
  );
}

export function lastPushColumn<Row>(activity: (row: Row) => Activity | undefined): Column<Row> {
  return {
    title: "Last push",
    hint: "When the newest stored request arrived.",
    widthPx: 108,
    numeric: true,
    value: (row) => activity(row)?.last_push_time?.getTime(),
    cell: (row) => {
      const time = activity(row)?.last_push_time;
      return <span title={moment(time)}>{ago(time)}</span>;
    },
  };
}

export function Refusal({ activity }: { activity?: Activity }) {
  const rejection = activity?.last_rejection;
  if (!rejection) return null;
  return (
    <span class="badge bad" tabIndex={0} {...hinted(rejection.reason)}>
      Push refused {ago(rejection.time)}
    </span>
  );
}

function runColumns(model: string): Column<RunInfo>[] {
  return [
    {
      ...named<RunInfo>(
        "Run",
        "One job. The run with the newest step comes first.",
        (run) => run.name,
        (run) => href({ model, run: run.name, live: route.value.live }),
      ),
      leastPx: 168,
    },
    {
      title: "Health",
      leastPx: 292,
      hint: "Its state by its heartbeats, the last push that this server refused, and the findings over the whole run.",
      cell: (run) => (
        <>
          <StateBadge state={run.state} />
          <Refusal activity={run.activity} />
          <Health key={run.name} model={model} run={run} />
        </>
      ),
    },
    {
      title: "Step time",
      hint: "The mean over the run's life, and in its newest minute, hour or day.",
      widthPx: 210,
      numeric: true,
      cell: (run) => <Trend key={run.name} model={model} run={run} />,
    },
    figure("Workers", "Workers that have pushed.", (run) => run.workers, count),
    figure("Traced", "Traced steps, summed over workers.", (run) => run.activity?.steps, count),
    figure(
      "Timed",
      "Steps whose duration was reported, summed over workers.",
      (run) => run.activity?.timed_steps,
      count,
      96,
    ),
    lastPushColumn((run) => run.activity),
  ];
}

function Model({ model }: { model: ModelInfo }) {
  const runs = useRuns(model.name);
  return (
    <section class="panel model" aria-label={model.name}>
      <header>
        <h2>
          <a href={href({ model: model.name, live: route.value.live })}>{model.name}</a>
        </h2>
        <span class="muted">
          {counted(model.runs, "run")} <StateBadge state={model.state} />
        </span>
      </header>
      <Answer query={runs} heightPx={28 * (Math.min(model.runs, 6) + 1)}>
        {(rows) => (
          <ListTable label="Runs" columns={runColumns(model.name)} rows={rows} maxRows={6} />
        )}
      </Answer>
    </section>
  );
}

function Models({ models }: { models: ModelInfo[] }) {
  const { search } = useRoute();
  const [limit, setLimit] = useState(MODELS_AT_ONCE);
  const found = models.filter(({ name }) => matches(search, name));
  return (
    <div class="grid">
      <header class="heading">
        <h1>Models</h1>
        <span class="muted">{count(found.length)}</span>
        <div class="tools">
          <Search label="Search models" />
        </div>
      </header>
      {found.slice(0, limit).map((model) => (
        <Model key={model.name} model={model} />
      ))}
      {found.length === 0 && <Empty>No model's name contains that.</Empty>}
      {found.length > limit && (
        <button onClick={() => setLimit(limit + MODELS_AT_ONCE)}>
          Show more ({count(found.length - limit)} left)
        </button>
      )}
    </div>
  );
}

export function Home() {
  return (
    <Answer query={useModels()} heightPx={240}>
      {(models) => (models.length === 0 ? <FirstSteps /> : <Models models={models} />)}
    </Answer>
  );
}
