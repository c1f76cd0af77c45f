import { opLink } from "../data/open_op";
import type { Finding, FindingKind, GetFindingsResponse, Shift } from "../data/protos";
import type { Query } from "../data/query";
import { rangeOf, route, selectorOf, type Subject, viewLink } from "../data/route";
import { CommandNeeds } from "../ui/command";
import { duration, percent } from "../ui/format";
import { hinted } from "../ui/hint";
import { Answer, Notes, Panel } from "../ui/panel";
import { prose } from "../ui/prose";
import { KeptLinks } from "./layer";

/** Each kind's title, and the view that has its evidence, unless that is the overview. */
const KINDS: Record<FindingKind, [string, ("ops" | "workers" | "memory" | "compare")?]> = {
  FINDING_KIND_INPUT_BOUND: ["Input-bound", "ops"],
  FINDING_KIND_IDLE_DEVICE: ["Gaps between ops", "ops"],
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

/** Compares the levels on either side of a shift. */
export function shiftLink(shift: Shift, all: Shift[]): string {
  const index = all.indexOf(shift);
  const { start_time, end_time } = selectorOf(route.value);
  return viewLink("compare", {
    base: shift.run,
    base_from: (all[index - 1]?.time ?? start_time)?.toISOString(),
    base_to: shift.time?.toISOString(),
    ...rangeOf(shift.time, all[index + 1]?.time ?? end_time),
  });
}

export function OpLinks({ names, worker }: { names: string[]; worker?: string }) {
  return (
    <>
      {[...new Set(names)].map((name) => (
        <a key={name} class="chip" href={opLink(name, worker)}>
          {name}
        </a>
      ))}
    </>
  );
}

function Item({ finding, shifts }: { finding: Finding; shifts: Shift[] }) {
  const [title, view] = KINDS[finding.kind];
  const stakeUs = finding.time_at_stake_per_step_us;
  const shiftMs = view === "compare" ? finding.shift_time?.getTime() : undefined;
  const shift = shifts.find((each) => each.time && each.time.getTime() === shiftMs);
  return (
    <li>
      <div>
        <span class="badge warn">{title}</span>
      </div>
      <div>
        <p>{prose(finding.message)}</p>
        <p class="muted">{prose(finding.action)}</p>
        <p class="links">
          {shift ? (
            <a href={shiftLink(shift, shifts)}>Compare before and after</a>
          ) : (
            view && <a href={viewLink(view)}>{view === "compare" ? "Compare" : `See ${view}`}</a>
          )}
          <KeptLinks {...finding} />
          <OpLinks names={finding.ops} worker={finding.worker} />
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

/** A verdict on some of a run's steps is none on the run. */
function healthyTitle({ worker, label, since, from, to }: Subject): string {
  const who = worker ? " for this worker" : label ? " for these workers" : "";
  return `Healthy${who}${(since ?? from ?? to) ? " in this range" : ""}`;
}

interface FindingsProps {
  subject: Subject;
  query: Query<GetFindingsResponse>;
  shifts: Shift[];
}

export function Findings({ subject, query, shifts }: FindingsProps) {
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
                  {reply.healthy ? healthyTitle(subject) : "Cannot tell"}
                </span>
                {prose(reply.message)}
              </p>
            )}
            <Notes of={{ notes: reply.notes }} />
            <CommandNeeds
              sentences={[reply.message, ...reply.findings.map((each) => each.action)]}
            />
          </>
        )}
      </Answer>
    </Panel>
  );
}
