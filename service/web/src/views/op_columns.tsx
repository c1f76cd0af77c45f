// The columns of an OpRow, explained as in docs/columns.md.
import { opLink } from "../data/open_op";
import type { OpRow } from "../data/protos";
import { Share } from "../ui/cells";
import { type Column, figure, minor, text } from "../ui/columns";
import * as format from "../ui/format";
import { Name } from "../ui/name";

const { bandwidth, bytes, count, decimal, duration, flopRate, percent } = format;

type NumericField = {
  [F in keyof OpRow]-?: OpRow[F] extends number | undefined ? F : never;
}[keyof OpRow];

function of(field: NumericField, title: string, hint: string, show = duration, widthPx?: number) {
  return figure<OpRow>(title, hint, (row) => row[field], show, widthPx);
}

function share(field: NumericField, title: string, hint: string): Column<OpRow> {
  return {
    ...of(field, title, `${hint} The bar is relative to the largest.`, percent, 112),
    cell: (row) => (
      <Share fraction={row[field]} hue={row.kind === "OP_KIND_IDLE" ? "grey" : "blue"} />
    ),
  };
}

export const PRECISIONS: Partial<Record<OpRow["precision"], string>> = {
  PRECISION_FP64: "fp64",
  PRECISION_FP32: "fp32",
  PRECISION_TF32: "TF32",
  PRECISION_16_BIT: "16-bit",
  PRECISION_8_BIT: "8-bit",
};

/** Says how the row comes to the idle time of the breakdown. */
function idleName(row: OpRow): string {
  const { self_time_per_step_us: wholeUs = 0, waiting_time_per_step_us: waitingUs = 0 } = row;
  const devices = row.devices || 1;
  if (waitingUs === 0 && devices === 1) return row.name;
  const each = (us: number) => format.duration(us / devices);
  const waiting = waitingUs > 0 ? `, and ${each(waitingUs)} waiting for data` : "";
  return `${row.name}: ${each(wholeUs - waitingUs)}${waiting}${devices !== 1 ? " on each device" : ""}`;
}

export function nameColumn(link: (row: OpRow) => string | undefined): Column<OpRow> {
  return {
    title: "Name",
    hint: "The op or the group. IDLE is the part of the step in which nothing ran on that side.",
    isName: true,
    value: (row) => row.name,
    cell: (row) =>
      row.kind === "OP_KIND_IDLE" ? (
        <Name scoped name={idleName(row)} />
      ) : (
        <Name scoped name={row.op_name || row.name} link={link(row)} />
      ),
  };
}

const ownType = ({ type, name }: OpRow) => (type === name ? "" : type);

/** Leaves out Type where it would mostly repeat the names, as in PyTorch. */
export function forRows(columns: Column<OpRow>[], rows: OpRow[]): Column<OpRow>[] {
  const repeated = rows.filter((row) => row.type === row.name && row.kind !== "OP_KIND_IDLE");
  return rows.filter(ownType).length > repeated.length
    ? columns
    : columns.filter((column) => column !== OP.type);
}

export const OP = {
  rank: minor(
    of("rank", "#", "The row's place in the table. An op keeps it in a search.", count, 64),
  ),
  name: nameColumn((row) => opLink(row.name)),
  side: text<OpRow>(
    "Side",
    "Device is an accelerator's kernels and copies. Host is CPU work, which includes launching them.",
    (row) => format.sideName(row.side),
    64,
  ),
  type: minor(
    text<OpRow>(
      "Type",
      "Empty if it is the name or unknown, or if a group mixes types.",
      ownType,
      140,
    ),
  ),
  shapes: text<OpRow>(
    "Input shapes",
    "Of each input, as the profile recorded them.",
    (row) => row.input_shapes || format.UNKNOWN,
  ),
  selfPerStep: of(
    "self_time_per_step_us",
    "Self/step",
    "Time less that of nested ops, over the traced steps.",
    duration,
    92,
  ),
  selfShare: share(
    "self_time_fraction",
    "Self %",
    "Of the side's summed self time, which includes idle while that is shown.",
  ),
  cumulative: of(
    "cumulative_self_time_fraction",
    "Cum. %",
    "The running sum of Self %, within the side.",
    percent,
    72,
  ),
  calls: of(
    "occurrences",
    "Calls",
    "Executions, not kernels, over all steps and workers.",
    count,
    88,
  ),
  average: of("avg_time_us", "Mean", "Of one execution, nested ops included."),
  p99: of("p99_us", "p99", "99% of executions took no longer. It is within 2%."),
  total: of("total_time_us", "Total", "Summed over executions, nested ops included."),
  allocated: of(
    "allocated_bytes_per_step",
    "Alloc/step",
    "What the op took from all allocators in a step, whether or not it freed it.",
    bytes,
    96,
  ),
  memoryShare: share("memory_fraction", "Alloc %", "Of all that the side allocated."),
  peak: of("peak_bytes", "Peak", "The most that one execution held.", bytes),
  temporary: of("temporary_bytes", "Temporary", "The most scratch of one execution.", bytes, 96),
  rate: of(
    "gflops_per_second",
    "FLOP rate",
    "FLOPs, from the shapes, over the time of the executions that have them.",
    flopRate,
    112,
  ),
  precision: minor(
    text<OpRow>(
      "Precision",
      "What its FLOPs are done in. Empty if unknown or mixed.",
      (row) => PRECISIONS[row.precision] ?? "",
      88,
    ),
  ),
  ofPeak: of(
    "flop_utilization",
    "Of peak",
    "Its FLOP rate over the device's peak in its precision.",
    percent,
    80,
  ),
  bandwidth: of(
    "memory_gb_per_second",
    "Bandwidth",
    "The bytes of inputs and outputs, each counted once, over time.",
    bandwidth,
    96,
  ),
  intensity: of("flops_per_byte", "FLOP/byte", "Operational intensity.", decimal, 96),
  bound: text<OpRow>(
    "Bound by",
    "Compute if the intensity reaches the ridge point of its precision, and else memory. Unknown without peaks.",
    (row) => row.bound_by,
    92,
  ),
  tensorCores: of(
    "tensor_core_utilization",
    "Tensor cores",
    "The share of kernel time in kernels whose names show tensor cores. Empty if the names do not tell.",
    percent,
    104,
  ),
  min: of("min_us", "Min", "The shortest execution."),
  p50: of("p50_us", "p50", "The median execution, within 2%."),
  p95: of("p95_us", "p95", "95% of executions took no longer. It is within 2%."),
  max: of("max_us", "Max", "The longest execution."),
  deviation: of(
    "stddev_us",
    "Std. dev.",
    "The executions' population standard deviation.",
    duration,
    84,
  ),
  first: of("first_us", "First", "The first execution."),
  start: of("avg_start_us", "Start", "When it starts on average, from the start of the step."),
};
