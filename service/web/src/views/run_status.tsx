// What the heartbeats say: of the run, of its attempts, and of each worker.
import { call } from "../data/api";
import type { GetRunStatusResponse, Incident, WorkerStatus } from "../data/protos";
import { useQuery } from "../data/query";
import { change, changed, type Subject, useRoute, viewLink } from "../data/route";
import { type Column, figure, fitted, minor, named, text } from "../ui/columns";
import { matches, Search, Select } from "../ui/controls";
import { ago, count, duration, moment } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, Notes, Panel } from "../ui/panel";
import { prose } from "../ui/prose";
import { isTroubled, StateBadge, stateName } from "../ui/state";
import { findingTitle } from "./findings";
import { Stacks } from "./stacks";

/** Up to this many workers need no search. */
const ROWS_IN_VIEW = 8;

function useRunStatus({ model, run }: Subject, attempt = 0) {
  const request = { selector: { model, run }, attempt };
  return useQuery(request, (signal) => call("getRunStatus", request, signal));
}

/** Says so if the run is hung, or did not end well. */
export function RunAlert({ subject }: { subject: Subject }) {
  const status = useRunStatus(subject).data;
  if (!status || !isTroubled(status.state)) return null;
  return (
    <section class="trouble" aria-label="Run state">
      <StateBadge state={status.state} />
      <p>{prose(status.message)}</p>
      <a href={viewLink("workers")}>See workers</a>
    </section>
  );
}

function IncidentItem({ incident, status }: { incident: Incident; status: GetRunStatusResponse }) {
  const { attempt, time, message, action } = incident;
  const isShown = attempt === status.attempt;
  return (
    <li>
      <div>
        <span class={isShown ? "badge bad" : "badge"}>{findingTitle(incident)}</span>
      </div>
      <div>
        <p>{prose(message)}</p>
        <p class="muted">{prose(action)}</p>
        {!isShown && <a href={changed({ attempt: String(attempt) })}>Open attempt {attempt}</a>}
      </div>
      <div class="stake muted">
        {status.attempts > 1 && <span>Attempt {attempt}</span>}
        <span>{moment(time)}</span>
      </div>
    </li>
  );
}

function AttemptChoice({ attempts }: { attempts: number }) {
  const numbers = Array.from({ length: attempts }, (_, index) => String(attempts - index));
  return (
    <Select
      label="Attempt"
      value={useRoute().attempt}
      options={[
        ["", `The newest, of ${count(attempts)}`],
        ...numbers.map((number): [string, string] => [number, number]),
      ]}
      onChange={(attempt) => change({ attempt })}
    />
  );
}

function Verdict({ status }: { status: GetRunStatusResponse }) {
  const { state, message, attempt, attempts, incidents } = status;
  const told = incidents.find((each) => each.attempt === attempt && message.includes(each.message));
  return (
    <>
      {attempt < attempts && (
        <p class="notes lead" role="note">
          This is attempt {attempt} of {attempts}.{" "}
          <a href={changed({ attempt: undefined })}>See the newest</a>
        </p>
      )}
      <p class="verdict">
        <StateBadge state={state} />
        {prose(message)}
      </p>
      {told && (
        <p class="muted action">
          It began at {moment(told.time)}. {prose(told.action)}
        </p>
      )}
      <ul class="findings" aria-label="Incidents">
        {incidents
          .filter((each) => each !== told)
          .map((incident, index) => (
            <IncidentItem key={index} incident={incident} status={status} />
          ))}
      </ul>
      <Notes of={status} />
    </>
  );
}

const detailOf = ({ detail, exception }: WorkerStatus) => detail || exception;

const WORKER = named<WorkerStatus>("Worker", "Those to blame come first.", (row) => row.worker);

const COLUMNS: Column<WorkerStatus>[] = [
  {
    title: "State",
    hint: "Cause marks the workers that the others wait for, or followed.",
    widthPx: 136,
    value: (row) => stateName(row.state),
    cell: (row) => (
      <>
        <StateBadge state={row.state} />
        {row.is_blamed && <span class="badge bad">Cause</span>}
      </>
    ),
  },
  figure("Step", "The one under way, or else its last.", (row) => row.step, count),
  figure("Age", "From its last step's end to its last heartbeat.", (row) => row.age_us, duration),
  text("Phase", "The innermost that is open.", (row) => row.phase, 110),
  {
    ...text("Detail", "How it ended, or where it is held up.", detailOf),
    leastPx: 420,
    cell: (row) => <span title={detailOf(row)}>{prose(detailOf(row))}</span>,
  },
  minor({
    ...figure("Heartbeat", "When its last one arrived.", (r) => r.heartbeat_time?.getTime(), count),
    widthPx: 100,
    cell: ({ heartbeat_time: time }) => <span title={moment(time)}>{ago(time)}</span>,
  }),
];

function States({ workers }: { workers: WorkerStatus[] }) {
  const { states: search } = useRoute();
  const found = workers.filter((row) =>
    matches(search, row.worker, stateName(row.state), row.phase, detailOf(row)),
  );
  const tally = [...Map.groupBy(workers, (row) => stateName(row.state))];
  return (
    <Panel
      title="Worker states"
      tools={
        <>
          <span class="muted">
            {tally.map(([name, { length }]) => `${count(length)} ${name}`).join(", ")}
          </span>
          {(workers.length > ROWS_IN_VIEW || search) && (
            <Search label="Search states" setting="states" />
          )}
        </>
      }
    >
      {found.length > 0 ? (
        <ListTable
          label="Worker states"
          columns={[fitted(WORKER, workers), ...COLUMNS]}
          rows={found}
          maxRows={ROWS_IN_VIEW}
        />
      ) : (
        <Empty>No worker matches.</Empty>
      )}
    </Panel>
  );
}

/** Shows nothing for a run without heartbeats. */
export function RunStatus({ subject }: { subject: Subject }) {
  const { attempt } = useRoute();
  const query = useRunStatus(subject, Number(attempt) || 0);
  const status = query.data;
  if (status?.attempts === 0) return null;
  return (
    <>
      <Panel
        title="State"
        hint="From all the workers' heartbeats. The range and the filters do not apply."
        tools={status && status.attempts > 1 && <AttemptChoice attempts={status.attempts} />}
      >
        <Answer query={query} heightPx={20}>
          {(reply) => <Verdict status={reply} />}
        </Answer>
      </Panel>
      {status && status.stacks.length > 0 && <Stacks key={status.attempt} status={status} />}
      {status && status.workers.length > 0 && <States workers={status.workers} />}
    </>
  );
}
