import type { FindStragglersResponse, StoppedWorker, Straggler } from "../data/protos";
import { viewLink } from "../data/route";
import { count, duration, moment, outOf, percent, signed } from "../ui/format";
import { Notes, Stats } from "../ui/panel";
import { prose } from "../ui/prose";
import { OpLinks } from "./findings";
import { Layer } from "./layer";

const MOST_VERDICTS = 4;

function Evidence({ straggler }: { straggler: Straggler }) {
  const { collectives, last_count, since_time, since_step, step_us, step_at_pace_us } = straggler;
  return (
    <Stats
      stats={[
        collectives > 0 && {
          title: "Last in",
          hint: "Of the collectives that were matched with its peers'.",
          value: outOf(last_count, collectives),
          detail: "collectives",
        },
        since_time !== undefined && {
          title: "Slow since",
          hint: "It kept pace at first. Its figures are of the steps since.",
          value: moment(since_time),
          detail: since_step === undefined ? undefined : `step ${count(since_step)}`,
        },
        step_at_pace_us !== undefined && {
          title: "Step at pace",
          hint: "What a step would take if this worker kept pace with its peers.",
          value: duration(step_at_pace_us),
          detail: `now ${duration(step_us)}`,
        },
      ]}
    />
  );
}

function Slow({ straggler }: { straggler: Straggler }) {
  const { worker, message, layer, ops, slowdown, lost_time_per_step_us: lostUs } = straggler;
  return (
    <li>
      <div>
        <span class="badge bad">Straggler</span>
      </div>
      <div>
        <p>{prose(message)}</p>
        <Evidence straggler={straggler} />
        <p class="links">
          <a href={viewLink("ops", { worker })}>See its ops</a>
          <Layer layer={layer} to={{ worker }} />
          <OpLinks names={ops.slice(0, 3).map((op) => op.name)} worker={worker} />
        </p>
      </div>
      <div class="stake">
        <b>{signed(percent)(slowdown)}</b>
        <span class="muted">{duration(lostUs)} a step</span>
      </div>
    </li>
  );
}

function Stopped({ stopped: { worker, last_step_time, behind_us } }: { stopped: StoppedWorker }) {
  return (
    <li>
      <div>
        <span class="badge warn">Stopped</span>
      </div>
      <p>
        {worker} ran its last step at {moment(last_step_time)}, {duration(behind_us)} before the
        run's newest.
      </p>
    </li>
  );
}

export function Verdicts({ reply }: { reply: FindStragglersResponse }) {
  const { stragglers, stopped_workers, healthy, message } = reply;
  // Of a worker with heartbeats, the run's state says more.
  const stopped = stopped_workers.filter(({ state }) => state === "RUN_STATE_UNSPECIFIED");
  const more = [stragglers, stopped].reduce(
    (sum, { length }) => sum + Math.max(0, length - MOST_VERDICTS),
    0,
  );
  return (
    <>
      <ul class="findings">
        {stragglers.slice(0, MOST_VERDICTS).map((straggler) => (
          <Slow key={straggler.worker} straggler={straggler} />
        ))}
        {stopped.slice(0, MOST_VERDICTS).map((each) => (
          <Stopped key={`stopped ${each.worker}`} stopped={each} />
        ))}
      </ul>
      {more > 0 && <p class="notes">The table marks {count(more)} more.</p>}
      <p class="verdict">
        {stragglers.length + stopped_workers.length === 0 && (
          <span class={healthy ? "badge good" : "badge"}>{healthy ? "None" : "Not cleared"}</span>
        )}
        {prose(message)}
      </p>
      <Notes of={reply} />
    </>
  );
}
