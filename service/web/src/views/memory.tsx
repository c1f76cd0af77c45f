import { type Bucket, Histogram } from "../charts/histogram";
import { TimeChart } from "../charts/time_chart";
import type {
  AllocatorSummary,
  GetTensorSizesResponse,
  TensorSizes,
  Transfer,
} from "../data/protos";
import { type Query, useRpc } from "../data/query";
import { change, type Subject, useRoute } from "../data/route";
import { type Column, figure, minor, named, text } from "../ui/columns";
import { Select } from "../ui/controls";
import { bytes, count, counted, duration, signed } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, NO_TRACES, Notes, Panel } from "../ui/panel";
import { forRows, OP } from "./op_columns";

const MOST_OPS = 200;
const NO_MEMORY =
  "The selected steps record no memory. PyTorch's hooks record it only on an accelerator. " +
  "In a trace of your own, set profile_memory=True.";

const ALLOCATORS: Column<AllocatorSummary>[] = [
  named("Allocator", "As the framework names it.", (row) => row.name),
  minor(text("Task", "The process that owns it.", (row) => row.task)),
  figure("Mean peak", "The most it held in an average step.", (r) => r.avg_peak_bytes, bytes, 100),
  figure("Highest", "The most it held in any step.", (row) => row.max_peak_bytes, bytes),
  figure("First", "Its peak in the first step.", (row) => row.first_peak_bytes, bytes),
  figure("Newest", "Its peak in the newest step.", (row) => row.newest_peak_bytes, bytes),
  figure(
    "Growth/step",
    "The least-squares slope of its peak against the step's number.",
    (row) => row.growth_bytes_per_step,
    signed(bytes),
    108,
  ),
];

const TRANSFERS: Column<Transfer>[] = [
  text("From", "The sender's job and device type.", (row) => row.source),
  text("To", "The receiver's job and device type.", (row) => row.destination),
  figure("Tensors", "Received over all steps.", (row) => row.sizes?.count, count),
  figure("Bytes", "Requested over all steps.", (row) => row.sizes?.total_bytes, bytes),
  figure("Largest", "The largest tensor.", (row) => row.sizes?.max_bytes, bytes),
  figure("Time", "Includes waiting for the sender.", (row) => row.total_time_us, duration),
];

const OPS = [OP.name, OP.type, OP.side, OP.allocated, OP.memoryShare, OP.peak, OP.temporary];

/** With the empty buckets put back, so that the axis is an even logarithmic scale. */
function bucketsOf({ buckets }: TensorSizes): Bucket[] {
  const counts = new Map(buckets.map((bucket) => [bucket.min_bytes, bucket.count]));
  const all = [];
  for (let from = buckets[0]?.min_bytes ?? 1; from <= (buckets.at(-1)?.min_bytes ?? 0);) {
    const to = Math.max(1, from * 2);
    all.push({ from, to, count: counts.get(from) ?? 0 });
    from = to;
  }
  return all;
}

function Sizes({ query }: { query: Query<GetTensorSizesResponse> }) {
  const { device } = useRoute();
  const { device_classes: classes = [], devices = [] } = query.data ?? {};
  const choices = [...classes, ...(devices.length > classes.length ? devices : [])];
  const sizes = choices.find(({ name }) => name === device) ?? choices[0];
  return (
    <Panel
      half
      title="Tensor sizes"
      hint="The bytes allocated for each output of each execution, by power of two."
      tools={
        choices.length > 1 && (
          <Select
            label="Device"
            value={sizes?.name}
            options={choices.map(({ name }) => [name, name])}
            onChange={(name) => change({ device: name })}
          />
        )
      }
    >
      <Answer query={query} heightPx={190}>
        {() =>
          sizes ? (
            <>
              <Histogram
                label="Tensors by size"
                buckets={bucketsOf(sizes)}
                format={bytes}
                noun="Tensors"
                hue="violet"
              />
              <p class="notes">
                {counted(sizes.count, "tensor")}, {bytes(sizes.total_bytes)} in all. The largest is{" "}
                {bytes(sizes.max_bytes)}.
              </p>
            </>
          ) : (
            <Empty>The selected steps record no output tensors.</Empty>
          )
        }
      </Answer>
    </Panel>
  );
}

export function Memory({ subject }: { subject: Subject }) {
  const history = useRpc("getTimeSeries", subject, { metric: "METRIC_MEMORY" });
  const sizes = useRpc("getTensorSizes", subject);
  const summary = useRpc("getSummary", subject);
  const largest = useRpc("getOpTable", subject, {
    sort_by: "SORT_BY_MEMORY",
    exclude_idle: true,
    page_size: MOST_OPS,
  });
  const transfers = sizes.data?.transfers ?? [];
  if (summary.data?.steps === 0) {
    return (
      <Panel title="Memory">
        <Answer query={summary}>
          {(reply) => (
            <>
              <Empty>{NO_TRACES}</Empty>
              <Notes of={reply} />
            </>
          )}
        </Answer>
      </Panel>
    );
  }
  return (
    <div class="grid">
      <Panel half title="Peak memory" hint="The most that one allocator held in a step.">
        <Answer query={history} heightPx={190}>
          {(reply) =>
            reply.series[0]?.points.length ? (
              <TimeChart
                label="Peak memory over time"
                reply={reply}
                lines={[{ name: "peak", hue: "violet", series: reply.series[0] }]}
                format={bytes}
                heightPx={210}
                onRange={change}
              />
            ) : (
              // Only the summary tells whether there are steps at all.
              !summary.loading && <Empty>{NO_MEMORY}</Empty>
            )
          }
        </Answer>
      </Panel>
      <Sizes query={sizes} />
      <Panel title="Allocators">
        <Answer query={summary} heightPx={56}>
          {({ allocators }) =>
            allocators.length > 0 ? (
              <ListTable label="Allocators" columns={ALLOCATORS} rows={allocators} maxRows={6} />
            ) : (
              <p class="muted">The selected steps name no allocators.</p>
            )
          }
        </Answer>
      </Panel>
      {transfers.length > 0 && (
        <Panel title="Transfers" hint="What RecvTensor carried between classes of device.">
          <ListTable label="Transfers" columns={TRANSFERS} rows={transfers} maxRows={6} />
        </Panel>
      )}
      <Panel
        title="Ops that allocate most"
        hint={`Up to ${MOST_OPS}. TensorFlow records a GPU op's memory on its host row.`}
      >
        <Answer query={largest} heightPx={240}>
          {(reply) => {
            const rows = reply.rows.filter((row) => row.allocated_bytes);
            if (rows.length === 0) return <p class="muted">No op records an allocation.</p>;
            return (
              <ListTable
                label="Ops that allocate most"
                columns={forRows(OPS, rows)}
                rows={rows}
                fullShare={Math.max(...rows.map((row) => row.memory_fraction ?? 0))}
              />
            );
          }}
        </Answer>
      </Panel>
      {sizes.data && <Notes of={sizes.data} />}
    </div>
  );
}
