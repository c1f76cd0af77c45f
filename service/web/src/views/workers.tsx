import { useMemo } from "preact/hooks";

import { call } from "../data/api";
import { useWorkers } from "../data/listings";
import type { FindStragglersResponse, WorkerInfo, WorkerScore } from "../data/protos";
import { useQuery, useRpc } from "../data/query";
import { change, changed, type Subject, selectorOf, useRoute, viewLink } from "../data/route";
import { Search, Segments, Select } from "../ui/controls";
import { count, duration, moment, percent, signed } from "../ui/format";
import { Answer, Empty, Notes, Panel, withCode } from "../ui/panel";
import { type Column, figure, ListTable } from "../ui/table";
import { OpLinks } from "./findings";
import { loadHeat } from "./heat";
import { HeatMap } from "./heat_map";
import { lastPushColumn, Refusal } from "./home";
import { Layer } from "./layer";

const MOST_VERDICTS = 4;

interface Row {
  info: WorkerInfo;
  score?: WorkerScore;
  stopped: boolean;
}

const COLUMNS: Column<Row>[] = [
  {
    title: "Worker",
    hint: "Choose one to see only its steps in every view.",
    value: ({ info }) => info.name,
    cell: ({ info, score, stopped }) => (
      <>
        <a href={viewLink("overview", { worker: info.name })} title={info.name} tabIndex={-1}>
          {info.name}
        </a>
        {score?.is_straggler && <span class="badge bad">Straggler</span>}
        {stopped && <span class="badge warn">Stopped</span>}
        <Refusal activity={info.activity} />
      </>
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

function Verdicts({ reply }: { reply: FindStragglersResponse }) {
  const { stragglers, stopped_workers: stopped } = reply;
  const more = [stragglers, stopped].reduce(
    (sum, { length }) => sum + Math.max(0, length - MOST_VERDICTS),
    0,
  );
  return (
    <>
      <ul class="findings">
        {stragglers.slice(0, MOST_VERDICTS).map((straggler) => (
          <li key={straggler.worker}>
            <div>
              <span class="badge bad">Straggler</span>
            </div>
            <div>
              <p>{withCode(straggler.message)}</p>
              <p class="links">
                <a href={viewLink("ops", { worker: straggler.worker })}>See its ops</a>
                <Layer layer={straggler.layer} to={{ worker: straggler.worker }} />
                <OpLinks names={straggler.ops.slice(0, 3).map((op) => op.name)} />
              </p>
            </div>
            <div class="stake">
              <b>{signed(percent)(straggler.slowdown)}</b>
              <span class="muted">{duration(straggler.lost_time_per_step_us)} a step</span>
            </div>
          </li>
        ))}
        {stopped.slice(0, MOST_VERDICTS).map(({ worker, last_step_time, behind_us }) => (
          <li key={`stopped ${worker}`}>
            <div>
              <span class="badge warn">Stopped</span>
            </div>
            <p>
              {worker} ran its last step at {moment(last_step_time)}, {duration(behind_us)} before
              the run's newest.
            </p>
          </li>
        ))}
      </ul>
      {more > 0 && <p class="notes">The table marks {count(more)} more.</p>}
      <p class="verdict">
        {stragglers.length + stopped.length === 0 && (
          <span class={reply.healthy ? "badge good" : "badge"}>
            {reply.healthy ? "None" : "Not judged"}
          </span>
        )}
        {reply.message}
      </p>
      <Notes of={reply} />
    </>
  );
}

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
  const { search = "", peers } = useRoute();
  // A worker is judged among its peers, so the filter for one does not apply.
  const subject = { ...selected, worker: undefined };
  const stragglers = useRpc("findStragglers", subject, { peer_label: peers });
  const workers = useWorkers(subject);
  const rows = useMemo(
    () => rowsOf(workers.data, stragglers.data),
    [workers.data, stragglers.data],
  );
  const keys = [...new Set(rows.flatMap(({ info }) => Object.keys(info.labels)))].sort();
  const found = rows.filter(({ info }) => info.name.toLowerCase().includes(search.toLowerCase()));
  return (
    <div class="grid">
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
