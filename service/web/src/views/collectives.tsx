import type { CollectiveRow, GetCollectivesResponse, WorkerCollectives } from "../data/protos";
import { useRpc } from "../data/query";
import type { Subject } from "../data/route";
import { Share } from "../ui/cells";
import { type Column, figure, fitted, minor, named, text } from "../ui/columns";
import * as format from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Notes, Panel } from "../ui/panel";
import { prose } from "../ui/prose";

const { bandwidth, bytes, count, counted, duration, percent, UNKNOWN } = format;

function titleOf({ kind, group, group_size: size }: CollectiveRow): string {
  const parts = [format.collectiveName(kind), group, size > 0 && counted(size, "rank")];
  return parts.filter(Boolean).join(" · ");
}

const ROWS: Column<CollectiveRow>[] = [
  named("Collective", "Its kind and group. The most time comes first.", titleOf),
  figure("Bytes", "Of the whole buffer.", (row) => row.bytes, bytes, 84),
  figure("Count", "Each counts once for all its workers.", (row) => row.count, count, 68),
  minor(figure("Time", "Of one, on an average worker.", (row) => row.time_us, duration)),
  figure("Waiting", "Until the last worker joined.", (row) => row.waiting_us, duration),
  figure("Transfer", "From when the last worker joined.", (row) => row.transfer_us, duration),
  figure(
    "Algorithm BW",
    "Bytes over transfer time.",
    (row) => row.algorithm_gb_per_second,
    bandwidth,
    112,
  ),
  figure(
    "Bus BW",
    "That as a link sees it, by the factors of nccl-tests. Hold it against the link's speed.",
    (row) => row.bus_gb_per_second,
    bandwidth,
    92,
  ),
  text("Comes last", "The worker that joined last most often.", (row) =>
    row.last_worker ? `${row.last_worker}, ${format.outOf(row.last_count, row.count)}` : UNKNOWN,
  ),
];

const lastShare = (row: WorkerCollectives) => (row.count ? row.last_count / row.count : undefined);

const WORKER = named<WorkerCollectives>(
  "Worker",
  "The one that is last most often comes first.",
  (row) => row.worker,
);

const WORKERS: Column<WorkerCollectives>[] = [
  {
    ...figure("Last in", "Of its collectives that were matched.", (r) => r.last_count, count, 120),
    cell: (row) => format.outOf(row.last_count, row.count),
  },
  minor({
    ...figure("Last %", "The same as a share.", lastShare, percent),
    widthPx: undefined,
    cell: (row) => <Share fraction={lastShare(row)} />,
  }),
  figure(
    "Waiting/step",
    "For later workers, summed over collectives, which may overlap with compute. A late worker waits least.",
    (row) => row.waiting_per_step_us,
    duration,
    108,
  ),
  figure("Transfer/step", "The rest of them.", (row) => row.transfer_per_step_us, duration, 112),
];

function Tables({ reply }: { reply: GetCollectivesResponse }) {
  const { message, rows, workers, steps } = reply;
  return (
    <>
      <p class={rows.length > 0 ? "verdict" : "muted"}>{prose(message)}</p>
      {rows.length > 0 && <ListTable label="Collectives" columns={ROWS} rows={rows} maxRows={8} />}
      {workers.length > 0 && (
        <ListTable
          label="Collectives by worker"
          columns={[fitted(WORKER, workers), ...WORKERS]}
          rows={workers}
          maxRows={8}
        />
      )}
      {rows.length > 0 && <p class="notes">Over {counted(steps, "traced step")}.</p>}
      <Notes of={reply} />
    </>
  );
}

export function Collectives({ subject }: { subject: Subject }) {
  return (
    <Panel
      title="Collectives"
      hint="Each is matched across its workers, and its time split into waiting for the last of them and transfer."
    >
      <Answer query={useRpc("getCollectives", subject)} heightPx={20}>
        {(reply) => <Tables reply={reply} />}
      </Answer>
    </Panel>
  );
}
