// Made-up jobs, whose figures can be worked out by hand.

export const MINUTE_MS = 60_000;
/** Recent enough for windows of a minute. */
export const START_MS = (Math.floor(Date.now() / MINUTE_MS) - 90) * MINUTE_MS;

export interface Op {
  name: string;
  us: number;
  type?: string;
  /** Puts the op on a GPU. */
  kernel?: string;
  /** More fields of its OpDefinition. */
  more?: object;
}

export interface Source {
  model: string;
  run: string;
  worker?: string;
  labels?: Record<string, string>;
}

/** A step in which `ops` run one after another, and then nothing for `idleUs`. */
export function step(source: Source, minute: number, ops: Op[], idleUs = 0): object {
  const strings = ["", "/device:GPU:0", "heap"];
  const index = (text?: string) => (text ? strings.push(text) - 1 : 0);
  let endUs = 0;
  const startsUs = ops.map((op) => (endUs += op.us) - op.us);
  const picoseconds = (us: number) => String(us * 1e6);
  return {
    source,
    time: new Date(START_MS + minute * MINUTE_MS),
    device: { peak_gflops_per_second: 1000, peak_memory_gb_per_second: 100 },
    steps: {
      strings,
      lanes: [{ side: "SIDE_HOST" }, { side: "SIDE_DEVICE", device_string: 1 }],
      ops: ops.map((op) => ({
        name_string: index(op.name),
        type_string: index(op.type),
        kernel_string: index(op.kernel),
        ...op.more,
      })),
      steps: [
        {
          step: minute,
          begin_ps: 0,
          end_ps: picoseconds(endUs + idleUs),
          op: ops.map((_, position) => position),
          lane: ops.map((op) => (op.kernel ? 1 : 0)),
          start_ps: startsUs.map(picoseconds),
          duration_ps: ops.map((op) => picoseconds(op.us)),
          allocator_peaks: [{ name_string: 2, bytes: 3 << 20 }],
        },
      ],
    },
  };
}

export function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

/** 4 million FLOPs on 200 kB, with a float[32, 64] as its output. */
export const COSTS = {
  flops: 4e6,
  bytes_accessed: 2e5,
  allocated_bytes: 8192,
  outputs: [{ dtype: 1, dims: [32, 64], allocated_bytes: 8192 }],
};

/** With 100 us of idle, a step of 1,000 us, unless `matmulUs` differs. */
function network(matmulUs = 400): Op[] {
  return [
    { name: "encoder/dense/MatMul", type: "MatMul", us: matmulUs, more: COSTS },
    { name: "encoder/Relu", type: "Relu", us: 100 },
    { name: "decoder/MatMul", type: "MatMul", us: 250 },
    { name: "loss", type: "Sum", us: 150, more: { allocated_bytes: 1 << 20 } },
  ];
}

/** A step of `network` each minute. */
export function job(run: string, minutes: number, matmulUs?: (minute: number) => number): object[] {
  return times(minutes, (minute) =>
    step({ model: "net", run }, minute, network(matmulUs?.(minute)), 100),
  );
}

/** Synchronous: all steps take 1,600 us, and those who compute less wait in a collective. */
export function fleet(workers: number, minutes: number, slow: number): object[] {
  return times(workers, (worker) =>
    times(minutes, (minute) => {
      const labels = { rack: String(worker >> 2) };
      const computeUs = worker === slow ? 1500 : 1000;
      return step({ model: "net", run: "fleet", worker: `w${worker}`, labels }, minute, [
        { name: "forward", us: computeUs },
        { name: "all_reduce", us: 1600 - computeUs, more: { kind: "OP_KIND_COMMUNICATION" } },
      ]);
    }),
  ).flat();
}
