// One op in depth, in a drawer over whichever view led to it.
import { useLayoutEffect, useRef } from "preact/hooks";

import { Histogram } from "../charts/histogram";
import { TimeChart } from "../charts/time_chart";
import { closeOp } from "../data/open_op";
import type * as pb from "../data/protos";
import { useRpc } from "../data/query";
import { change, type Subject, useRoute } from "../data/route";
import { Banner } from "../ui/banner";
import { type Column, figure, minor, named, text } from "../ui/columns";
import { IconButton } from "../ui/controls";
import * as format from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, Notes, Panel, Stats } from "../ui/panel";
import { OP, PRECISIONS } from "./op_columns";

const { count, duration, percent, sideName, tensor, UNKNOWN } = format;

const KERNELS: Column<pb.KernelRow>[] = [
  named("Kernel", "As the profile names it.", (row) => row.kernel || UNKNOWN),
  figure("Calls", "Launches with this grid and block.", (row) => row.occurrences, count, 64),
  figure("Mean", "Of one launch.", (row) => row.avg_time_us, duration, 76),
  figure("Total", "Over all launches.", (row) => row.total_time_us, duration, 76),
  text("Grid", "Blocks in x, y and z.", (row) => row.grid.join("×") || UNKNOWN, 92),
  text("Block", "Threads in x, y and z.", (row) => row.block.join("×") || UNKNOWN, 84),
  figure("Regs", "Registers per thread.", (row) => row.registers_per_thread, count, 60),
  text(
    "Tensor cores",
    "Judged from the kernel's name. Unused means that the op's type could use them.",
    (row) => {
      if (row.uses_tensor_cores) return "used";
      if (row.tensor_core_use_unknown) return "not known";
      return row.tensor_core_eligible ? "unused" : UNKNOWN;
    },
    108,
  ),
];

const INPUTS: Column<pb.OpInput>[] = [
  named("Input", "The op that produces it, with its port.", (row) => row.name),
  text("Tensor", "As the producer first gave it.", (row) => tensor(row.tensor), 220),
];

const OUTPUTS: Column<pb.OutputShapes>[] = [
  text("Outputs", "The first execution's, then the most frequent.", (row) =>
    row.outputs.map(tensor).join("  "),
  ),
  figure("Calls", "Executions with these outputs.", (row) => row.occurrences, count),
];

const WORKERS: Column<pb.WorkerOpTime>[] = [
  named("Worker", "The slowest comes first.", (row) => row.worker),
  figure("Self/step", "Over its own steps.", (row) => row.self_time_per_step_us, duration, 92),
  figure("Calls", "Executions on this worker.", (row) => row.time?.count, count),
  figure("Mean", "Of one execution.", (row) => row.time?.avg_us, duration),
  figure("p99", "99% of executions took no longer.", (row) => row.time?.p99_us, duration),
];

const BY_SHAPE: Column<pb.OpRow>[] = [
  OP.shapes,
  minor(OP.side),
  OP.selfPerStep,
  minor(OP.calls),
  minor(OP.average),
  OP.rate,
];

function hueOf(side: pb.Side) {
  return side === "SIDE_DEVICE" ? "green" : "blue";
}

function SideDetail({ detail: { row, histogram, devices } }: { detail: pb.OpDetail }) {
  if (!row) return null;
  const side = sideName(row.side);
  return (
    <Panel
      title={`Distribution on the ${side}`}
      hint="Executions by their time, in ranges of about equal ratio. Empty ranges are left out."
      tools={<span class="muted">{[row.type, ...devices.slice(0, 2)].join(" · ")}</span>}
    >
      <Stats
        stats={[
          {
            ...OP.selfPerStep,
            value: duration(row.self_time_per_step_us),
            detail: `${percent(row.self_time_fraction)} of ${side} ops`,
          },
          {
            ...OP.average,
            value: duration(row.avg_time_us),
            detail: format.counted(row.occurrences ?? 0, "call"),
          },
          {
            ...OP.p99,
            value: duration(row.p99_us),
            detail: `${duration(row.min_us)} to ${duration(row.max_us)}`,
          },
          row.gflops_per_second !== undefined && {
            ...OP.rate,
            value: format.flopRate(row.gflops_per_second),
            detail: `${format.decimal(row.flops_per_byte)} FLOP/byte`,
          },
          row.flop_utilization !== undefined && {
            ...OP.ofPeak,
            value: format.percent(row.flop_utilization),
            detail: `${format.flopRate(row.peak_gflops_per_second)} ${PRECISIONS[row.precision] ?? ""}`,
          },
          Boolean(row.allocated_bytes_per_step) && {
            ...OP.allocated,
            value: format.bytes(row.allocated_bytes_per_step),
            detail: `peak ${format.bytes(row.peak_bytes)}`,
          },
        ]}
      />
      <Histogram
        label={`Distribution of the op's time on the ${side}`}
        buckets={histogram.map((each) => ({
          from: each.min_us,
          to: each.max_us,
          count: each.count,
        }))}
        format={duration}
        noun="Calls"
        hue={hueOf(row.side)}
      />
    </Panel>
  );
}

function History({ subject, name }: { subject: Subject; name: string }) {
  const query = useRpc("getTimeSeries", subject, { metric: "METRIC_OP_TIME", ops: [name] });
  return (
    <Panel title="History" hint="The op's self time per step. Drag to set the range.">
      <Answer query={query} heightPx={160}>
        {(reply) =>
          reply.series.length === 0 ? (
            <Empty>The op did not run in this range.</Empty>
          ) : (
            <TimeChart
              label="The op's self time per step over time"
              reply={reply}
              lines={reply.series.map((series) => ({
                name: sideName(series.side),
                hue: hueOf(series.side),
                series,
              }))}
              format={duration}
              heightPx={160}
              onRange={change}
            />
          )
        }
      </Answer>
    </Panel>
  );
}

function Details({ subject, name, op }: { subject: Subject; name: string; op: pb.GetOpResponse }) {
  const shapes = op.shapes.filter((each) => each.outputs.length > 0);
  const byShape = op.sides.flatMap((side) => side.by_shape);
  const [main] = op.sides;
  return (
    <div class="grid">
      {op.sides.map((detail, index) => (
        <SideDetail key={index} detail={detail} />
      ))}
      <Panel title="Shapes">
        {byShape.length > 0 && (
          <ListTable label="By input shape" columns={BY_SHAPE} rows={byShape} />
        )}
        {op.inputs.length > 0 && <ListTable label="Inputs" columns={INPUTS} rows={op.inputs} />}
        {shapes.length > 0 && <ListTable label="Outputs" columns={OUTPUTS} rows={shapes} />}
        {byShape.length + op.inputs.length + shapes.length === 0 && (
          <p class="muted">The profile records no tensors for this op.</p>
        )}
      </Panel>
      <History subject={subject} name={name} />
      <Panel title="Kernels">
        {op.kernels.length > 0 ? (
          <ListTable label="Kernels" columns={KERNELS} rows={op.kernels} />
        ) : (
          <p class="muted">This op launched no kernels on an accelerator.</p>
        )}
      </Panel>
      {main && main.workers.length > 1 && (
        <Panel title="By worker">
          <ListTable label="By worker" columns={WORKERS} rows={main.workers} maxRows={8} />
        </Panel>
      )}
      <Notes of={op} />
    </div>
  );
}

export function OpDrawer({ subject: selected, name }: { subject: Subject; name: string }) {
  const subject = { ...selected, worker: useRoute().op_worker ?? selected.worker };
  const dialog = useRef<HTMLDialogElement>(null);
  const query = useRpc("getOp", subject, { name });
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  return (
    <dialog
      ref={dialog}
      class="drawer"
      aria-labelledby="op-name"
      onClose={closeOp}
      onClick={(event) => {
        // The second click of a double click on the op's row lands on the backdrop.
        if (event.target === event.currentTarget && event.detail < 2) close();
      }}
    >
      <div>
        <header>
          <h1 id="op-name">{name}</h1>
          {subject.worker && <span class="muted">on worker {subject.worker}</span>}
          <IconButton icon="close" label="Close" onClick={close} />
        </header>
        <Banner />
        <Answer query={query} heightPx={320}>
          {(op) => <Details subject={subject} name={name} op={op} />}
        </Answer>
      </div>
    </dialog>
  );
}
