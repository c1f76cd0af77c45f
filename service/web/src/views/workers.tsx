import { useMemo } from "preact/hooks";

import { call } from "../data/api";
import { useWorkers } from "../data/listings";
import type { FindStragglersResponse, WorkerInfo, WorkerScore } from "../data/protos";
import { useQuery, useRpc } from "../data/query";
import { change, changed, type Subject, selectorOf, useRoute, viewLink } from "../data/route";
import { type Column, figure } from "../ui/columns";
import { matches, Search, Segments, Select } from "../ui/controls";
import { count, duration, percent, signed } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Name } from "../ui/name";
import { Answer, Empty, Panel } from "../ui/panel";
import { isTroubled, StateBadge } from "../ui/state";
import { Collectives } from "./collectives";
import { loadHeat } from "./heat";
import { HeatMap } from "./heat_map";
import { lastPushColumn, Refusal } from "./home";
import { RunStatus } from "./run_status";
import { Verdicts } from "./stragglers";

interface Row {
  info: WorkerInfo;
  score?: WorkerScore;
  stopped: boolean;
}

const COLUMNS: Column<Row>[] = [
  {
    title: "Worker",
    hint: "Choose one to see only its steps in every view.",
    isName: true,
    leastPx: 176,
    value: ({ info }) => info.name,
    cell: ({ info, score, stopped }) => (
      <span class="badged">
        <Name name={info.name} link={viewLink("overview", { worker: info.name })} />
        {score?.is_straggler && <span class="badge bad">Straggler</span>}
        {isTroubled(info.state) ? (
          <StateBadge state={info.state} />
        ) : (
          stopped && <span class="badge warn">Stopped</span>
        )}
        <Refusal activity={info.activity} />
      </span>
    ),
  },
  figure(
    "Own time",
    "Traced step time less exposed communication, in which healthy workers wait for a slow one. Without traces, step time.",
    (row) => row.score?.time_us,
    duration,
    92,
  ),
  figure(
    "Slowdown",
    "Its own time against the median of its peers'.",
    (row) => row.score?.slowdown,
    signed(percent),
    96,
  ),
  figure(
    "Score",
    "That difference in standard errors.",
    (row) => row.score?.score,
    signed((score) => score?.toFixed(1) ?? ""),
    72,
  ),
  figure("Group", "Peers have the same number.", (row) => row.score?.peer_group, count, 68),
  figure("Steps", "The steps that it is judged on.", (row) => row.score?.steps, count, 72),
  lastPushColumn((row) => row.info.activity),
  {
    title: "Labels",
    hint: "Choose one to see only the workers that have it.",
    cell: ({ info }) =>
      Object.entries(info.labels)
        .sort()
        .map(([key, value]) => `${key}=${value}`)
        .map((label) => (
          <a key={label} class="chip" href={changed({ label })} title={label}>
            {label}
          </a>
        )),
  },
];

function OverTime({ subject }: { subject: Subject }) {
  const { metric, peers } = useRoute();
  const query = useQuery([subject, metric, peers], async (signal) => {
    const request = { selector: selectorOf(subject), peer_label: peers };
    const { workers } = await call("findStragglers", request, signal);
    return {
      total: workers.length,
      heat: await loadHeat(subject, workers, metric !== "step", signal),
    };
  });
  return (
    <Panel
      title="Workers over time"
      hint="Each worker against the median of its peers at the same time. Own time leaves out communication, since in a synchronous job all step times are equal. A blank has no steps."
      tools={
        <Segments
          label="Time"
          value={metric === "step" || query.data?.heat?.ownTime === false ? "step" : ""}
          options={[
            ["", "Own time"],
            ["step", "Step time"],
          ]}
          onChange={(value) => change({ metric: value })}
        />
      }
    >
      <Answer query={query} heightPx={240}>
        {({ heat, total }) =>
          heat ? (
            <>
              <HeatMap heat={heat} />
              <ul class="notes">
                {heat.coarsened && <li>Narrow the range, or choose a label, for finer windows.</li>}
                {total > heat.rows.length && (
                  <li>
                    Of {count(total)} workers, this shows the stragglers and an even sample:{" "}
                    {count(heat.rows.length)} in all.
                  </li>
                )}
              </ul>
            </>
          ) : (
            <Empty>No steps after warm-up fall in this range.</Empty>
          )
        }
      </Answer>
    </Panel>
  );
}

/** Leaves out the labels that all workers share, which tell none apart. */
function rowsOf(workers: WorkerInfo[] = [], reply?: FindStragglersResponse): Row[] {
  const scores = new Map(reply?.workers.map((score) => [score.worker, score]));
  const stopped = new Set(reply?.stopped_workers.map((each) => each.worker));
  const shared = Object.entries(workers[0]?.labels ?? {})
    .filter(([key, value]) => workers.length > 1 && workers.every((w) => w.labels[key] === value))
    .map(([key]) => key);
  const slowdown = ({ score }: Row) => score?.slowdown ?? -1;
  return workers
    .map((info) => {
      const own = Object.entries(info.labels).filter(([key]) => !shared.includes(key));
      return {
        info: { ...info, labels: Object.fromEntries(own) },
        score: scores.get(info.name),
        stopped: stopped.has(info.name),
      };
    })
    .sort((a, b) => slowdown(b) - slowdown(a));
}

export function Workers({ subject: selected }: { subject: Subject }) {
  const { search, peers } = useRoute();
  // A worker is judged among its peers, so the filter for one does not apply.
  const subject = { ...selected, worker: undefined };
  const stragglers = useRpc("findStragglers", subject, { peer_label: peers });
  const workers = useWorkers(subject);
  const rows = useMemo(
    () => rowsOf(workers.data, stragglers.data),
    [workers.data, stragglers.data],
  );
  const keys = [...new Set(rows.flatMap(({ info }) => Object.keys(info.labels)))].sort();
  const found = rows.filter(({ info }) => matches(search, info.name));
  return (
    <div class="grid">
      <RunStatus subject={subject} />
      <Panel
        title="Stragglers"
        hint="Workers at least 5% slower than their peers, by more than chance explains, and workers that have stopped."
        tools={
          <Select
            label="Peers"
            value={peers}
            options={[
              ["", "Told from traces"],
              ...keys.map((key): [string, string] => [key, `Share ${key}`]),
            ]}
            onChange={(key) => change({ peers: key })}
          />
        }
      >
        <Answer query={stragglers} heightPx={48}>
          {(reply) => <Verdicts reply={reply} />}
        </Answer>
      </Panel>
      <Collectives subject={subject} />
      <OverTime subject={subject} />
      <Panel title="All workers" tools={<Search label="Search workers" />}>
        <Answer query={workers}>
          {() =>
            found.length > 0 ? (
              <ListTable label="Workers" columns={COLUMNS} rows={found} maxRows={16} />
            ) : (
              <Empty>No worker matches.</Empty>
            )
          }
        </Answer>
      </Panel>
    </div>
  );
}
