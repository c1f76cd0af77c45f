import type { Finding, FindingKind, GetFindingsResponse, Shift } from "../data/protos";
import type { Query } from "../data/query";
import { route, selectorOf, viewLink } from "../data/route";
import { opLink } from "../ui/cells";
import { duration, percent } from "../ui/format";
import { hinted } from "../ui/hint";
import { Answer, Notes, Panel, withCode } from "../ui/panel";
import { KeptLinks } from "./layer";

/** Each kind's title, and the view that has its evidence, unless that is the overview. */
const KINDS: Record<FindingKind, [string, ("ops" | "workers" | "memory" | "compare")?]> = {
  FINDING_KIND_INPUT_BOUND: ["Input-bound", "ops"],
  FINDING_KIND_IDLE_DEVICE: ["Idle", "ops"],
  FINDING_KIND_EXPOSED_COMMUNICATION: ["Communication", "ops"],
  FINDING_KIND_EXPOSED_COPIES: ["Copies", "ops"],
  FINDING_KIND_LAUNCH_BOUND: ["Launch-bound", "ops"],
  FINDING_KIND_TENSOR_CORES_UNUSED: ["Tensor cores unused", "ops"],
  FINDING_KIND_MEMORY_GROWTH: ["Memory growth", "memory"],
  FINDING_KIND_CHANGING_SHAPES: ["Changing shapes", "ops"],
  FINDING_KIND_STRAGGLER: ["Straggler", "workers"],
  FINDING_KIND_STOPPED_WORKER: ["Stopped worker", "workers"],
  FINDING_KIND_HANG: ["Hang", "workers"],
  FINDING_KIND_SLOWDOWN: ["Slowdown", "compare"],
  FINDING_KIND_SLOW_STEPS: ["Slow steps"],
  FINDING_KIND_WORK_BETWEEN_STEPS: ["Work between steps"],
  FINDING_KIND_RESTARTS: ["Restarts"],
  FINDING_KIND_UNSPECIFIED: ["Finding", "ops"],
  UNRECOGNIZED: ["Finding", "ops"],
};

export function findingTitle({ kind }: { kind: FindingKind }): string {
  return KINDS[kind][0];
}

/** Compares the levels on either side of a shift, without the minutes that hold both. */
export function shiftLink(shift: Shift, all: Shift[]): string {
  const index = all.indexOf(shift);
  const { start_time, end_time } = selectorOf(route.value);
  const minute = (round: (value: number) => number, time?: Date) =>
    time && new Date(round(time.getTime() / 60_000) * 60_000).toISOString();
  return viewLink("compare", {
    base: shift.run,
    base_from: minute(Math.ceil, all[index - 1]?.time ?? start_time),
    base_to: minute(Math.floor, shift.time),
    since: undefined,
    from: minute(Math.ceil, shift.time),
    to: minute(Math.floor, all[index + 1]?.time ?? end_time),
  });
}

export function OpLinks({ names }: { names: string[] }) {
  return (
    <>
      {[...new Set(names)].map((name) => (
        <a key={name} class="chip" href={opLink(name)} title={name}>
          {name}
        </a>
      ))}
    </>
  );
}

function Item({ finding, shifts }: { finding: Finding; shifts: Shift[] }) {
  const [title, view] = KINDS[finding.kind];
  const slowdowns = view === "compare" ? shifts.filter((each) => each.is_ongoing_slowdown) : [];
  const stakeUs = finding.time_at_stake_per_step_us;
  // A finding does not name its shift, so take the one nearest in size.
  const distance = (each: Shift) => Math.abs(each.after_us - each.before_us - (stakeUs ?? 0));
  const [shift] = slowdowns.toSorted((a, b) => distance(a) - distance(b));
  return (
    <li>
      <div>
        <span class="badge warn">{title}</span>
      </div>
      <div>
        <p>{withCode(finding.message)}</p>
        <p class="muted">{withCode(finding.action)}</p>
        <p class="links">
          {shift ? (
            <a href={shiftLink(shift, shifts)}>Compare before and after</a>
          ) : (
            view && <a href={viewLink(view)}>{view === "compare" ? "Compare" : `See ${view}`}</a>
          )}
          <KeptLinks {...finding} />
          <OpLinks names={finding.ops} />
        </p>
      </div>
      {stakeUs !== undefined && (
        <div class="stake" {...hinted("The most that mending this could save in each step.")}>
          <b>{duration(stakeUs)}</b>
          <span class="muted">
            {percent(finding.step_fraction)} of{" "}
            {finding.kind === "FINDING_KIND_RESTARTS" ? "the run" : "a step"}
          </span>
        </div>
      )}
    </li>
  );
}

interface FindingsProps {
  query: Query<GetFindingsResponse>;
  shifts: Shift[];
}

export function Findings({ query, shifts }: FindingsProps) {
  return (
    <Panel title="Findings" hint="What is wrong, with the most time at stake first.">
      <Answer query={query} heightPx={48}>
        {(reply) => (
          <>
            <ul class="findings">
              {reply.findings.map((finding) => (
                <Item key={finding.rank} finding={finding} shifts={shifts} />
              ))}
            </ul>
            {reply.findings.length === 0 && (
              <p class="verdict">
                <span class={reply.healthy ? "badge good" : "badge"}>
                  {reply.healthy ? "Healthy" : "Cannot tell"}
                </span>
                {reply.message}
              </p>
            )}
            <Notes of={{ notes: reply.notes }} />
          </>
        )}
      </Answer>
    </Panel>
  );
}
