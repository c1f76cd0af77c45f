import type { GetSummaryResponse } from "../data/protos";
import { Panel } from "../ui/panel";
import { Parts } from "./parts";

export function WallTime({ summary }: { summary?: GetSummaryResponse }) {
  const wall = summary?.wall_time;
  if (!wall) return null;
  const parts: [string, string, number, string][] = [
    ["useful steps", "blue", wall.useful_us, "Steps, less their wait for input."],
    ["input", "orange", wall.input_us, "Waiting for data, with nothing to run."],
    ...wall.phases.map(({ name, time_us }, index): [string, string, number, string] => [
      name,
      index % 2 ? "green" : "violet",
      time_us,
      "A phase: time that is no step's.",
    ]),
    ["start-up", "grey", wall.start_up_us, "From each launch until steps run at their pace."],
    ["repeated steps", "rose", wall.repeated_us, "Steps that a later attempt did again."],
    ["downtime", "grey", wall.downtime_us, "Between one attempt's end and the next launch."],
    ["unaccounted", "rose", wall.unaccounted_us, "Time that no timing covers."],
  ];
  return (
    <Panel title="Wall time" hint="Where the run's time went, from the timings of every step.">
      <Parts
        listed={false}
        parts={parts
          .map(([name, hue, us, hint]) => ({ name, hue, us, hint }))
          .filter(({ us }) => us > wall.total_us / 2000)}
      />
    </Panel>
  );
}
