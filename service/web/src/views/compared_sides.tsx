// Which steps a comparison is of.
import type { CompareResponse, ComparedSteps, RunInfo } from "../data/protos";
import { useRpc } from "../data/query";
import { changed, parseTime, type Route, type Subject } from "../data/route";
import { counted, period } from "../ui/format";
import { prose } from "../ui/prose";

/** Those with steps, in the order in which they began. */
function inOrder(runs: RunInfo[]): string[] {
  const timeMs = ({ activity }: RunInfo, end: "first" | "last") =>
    Number(activity?.[`${end}_step_time`]);
  return runs
    .filter((run) => run.activity?.first_step_time)
    .sort(
      (a, b) => timeMs(a, "first") - timeMs(b, "first") || timeMs(a, "last") - timeMs(b, "last"),
    )
    .map(({ name }) => name);
}

function swapped({ run, from, to }: Subject, base: Subject): Route {
  const range = { since: undefined, from: base.from, to: base.to };
  return { base: run, base_from: from, base_to: to, run: base.run, ...range };
}

/** The base is the earlier run, so the oldest becomes the base of the next. */
export function defaultSides(subject: Subject, runs: RunInfo[]): Route {
  const names = inOrder(runs);
  const index = names.indexOf(subject.run ?? "");
  if (index === 0 && names[1]) return swapped(subject, { run: names[1] });
  return { base: names[index - 1] ?? subject.run };
}

function Side({ title, run, steps }: { title: string; run?: string; steps?: ComparedSteps }) {
  const { range, op_range: ops, samples = 0 } = steps ?? {};
  return (
    <li>
      <b>{title}:</b> {run} · {period(range?.start_time, range?.end_time)} ·{" "}
      {counted(samples, "step")}
      {ops && <span class="warn"> · ops: {period(ops.start_time, ops.end_time)}</span>}
    </li>
  );
}

/** The shift at which the sides meet, as a finding gives it: it leaves unusual steps out. */
function ShiftBetween({ subject, base }: { subject: Subject; base: Subject }) {
  const { data } = useRpc("findShifts", { ...subject, from: base.from });
  const shift = data?.shifts.find(({ time }) => Number(time) === Number(parseTime(subject.from)));
  return shift ? <li>{prose(shift.message)}</li> : null;
}

interface SidesProps {
  subject: Subject;
  base: Subject;
  runs: RunInfo[];
  reply: CompareResponse;
}

export function Sides({ subject, base, runs, reply }: SidesProps) {
  const [at = -1, baseAt = -1] = [subject, base].map(({ run }) => inOrder(runs).indexOf(run ?? ""));
  const meet = base.run === subject.run && base.to && base.to === subject.from;
  return (
    <ul class="sides" aria-label="Sides">
      <Side title="Base" run={base.run} steps={reply.base_steps} />
      <Side title="New" run={subject.run} steps={reply.new_steps} />
      {reply.labels.length > 0 && (
        <li>
          <ul class="labels" aria-label="Labels that differ">
            {reply.labels.map(({ key, base_value, new_value }) => (
              <li key={key} class="chip">
                <span class="muted">{key}</span> {base_value || "(none)"} → {new_value || "(none)"}
              </li>
            ))}
          </ul>
        </li>
      )}
      {at >= 0 && baseAt > at && (
        <li class="warn">
          The base is the later run, so “faster” means that the earlier one was.{" "}
          <a href={changed(swapped(subject, base))}>Swap the sides</a>
        </li>
      )}
      {meet && <ShiftBetween subject={subject} base={base} />}
    </ul>
  );
}
