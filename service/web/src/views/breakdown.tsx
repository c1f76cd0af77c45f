import { TimeChart } from "../charts/time_chart";
import type { GetSummaryResponse } from "../data/protos";
import { type Query, useRpc } from "../data/query";
import { change, type Subject } from "../data/route";
import { duration } from "../ui/format";
import { Answer, Empty, NO_TRACES, Panel } from "../ui/panel";
import { Parts } from "./parts";

export const PARTS = [
  { name: "compute", hue: "blue", hint: "Some op was computing." },
  { name: "communication", hue: "violet", hint: "Collectives and receives that no compute hid." },
  { name: "copy", hue: "green", hint: "Copies that neither compute nor communication hid." },
  { name: "input", hue: "orange", hint: "Waiting for the input pipeline, with nothing to run." },
  { name: "idle", hue: "grey", hint: "Nothing ran." },
  { name: "unknown", hue: "rose", hint: "The trace does not tell what the accelerator did." },
] as const;

interface BreakdownProps {
  subject: Subject;
  summary: Query<GetSummaryResponse>;
}

export function Breakdown({ subject, summary }: BreakdownProps) {
  const history = useRpc("getTimeSeries", subject, { metric: "METRIC_BREAKDOWN" });
  const overTime = (history.data?.series[0]?.points.length ?? 0) > 1;
  return (
    <Panel
      half
      title="Breakdown"
      hint="Where an average traced step went, on an accelerator, or on the host if there is none. Each instant goes to the first part that applies. Input is that of all steps, if their timings have it."
    >
      <Answer query={summary} heightPx={64} lead={summary.data?.op_range === undefined}>
        {({ breakdown, steps }) => {
          if (!breakdown || steps === 0) return <Empty>{NO_TRACES}</Empty>;
          const parts = PARTS.map((part) => ({ ...part, us: breakdown[`${part.name}_us`] })).filter(
            ({ name, us }) => name !== "unknown" || us > 0,
          );
          return <Parts parts={parts} listed={!overTime && !history.loading} />;
        }}
      </Answer>
      <Answer query={history} heightPx={160}>
        {(reply) =>
          overTime && (
            <TimeChart
              label="Breakdown over time"
              reply={reply}
              lines={PARTS.map((part) => ({
                ...part,
                series: reply.series.find((series) => series.name === part.name),
              })).filter(({ series }) => series)}
              format={duration}
              heightPx={160}
              stacked
              onRange={change}
            />
          )
        }
      </Answer>
    </Panel>
  );
}
