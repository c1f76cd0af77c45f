// A made-up job with scopes, passes, shapes and kernels, as PyTorch's hook sends them.
import { MINUTE_MS, type Source, START_MS, times } from "./jobs";

export interface Event {
  name: string;
  startUs: number;
  us: number;
  scope?: string;
  pass?: "FORWARD" | "BACKWARD" | "OPTIMIZER";
  source?: string;
  shapes?: string;
  flops?: number;
  /** Puts the event on a GPU. */
  kernel?: string;
  /** The same for a kernel and the event that launched it. */
  launch?: number;
}

/** One traced step, numbered by its minute. */
export function traced(source: Source, minute: number, events: Event[]): object {
  const strings = new Map([["", 0]]);
  const index = (text = "") => {
    if (!strings.has(text)) strings.set(text, strings.size);
    return strings.get(text);
  };
  const picoseconds = (us: number) => String(Math.round(us * 1e6));
  const steps = {
    lanes: [
      { side: "SIDE_HOST", name_string: index("main") },
      {
        side: "SIDE_DEVICE",
        device_string: index("/device:GPU:0"),
        name_string: index("stream 7"),
      },
    ],
    ops: events.map(({ name, kernel, flops }) => ({
      name_string: index(name),
      type_string: index(name),
      kernel_string: index(kernel),
      flops,
    })),
    calls: {
      scope_string: events.map((event) => index(event.scope)),
      source_string: events.map((event) => index(event.source)),
      input_shapes_string: events.map((event) => index(event.shapes)),
      pass: events.map((event) => `PASS_${event.pass ?? "OTHER"}`),
    },
    steps: [
      {
        step: minute,
        op: events.map((_, position) => position),
        call: events.map((_, position) => position + 1),
        lane: events.map((event) => (event.kernel ? 1 : 0)),
        launch: events.map((event) => event.launch ?? 0),
        start_ps: events.map((event) => picoseconds(event.startUs)),
        duration_ps: events.map((event) => picoseconds(event.us)),
      },
    ],
  };
  const time = new Date(START_MS + minute * MINUTE_MS);
  return { source, time, steps: { ...steps, strings: [...strings.keys()] } };
}

const PARTS = [
  { part: "attn", us: 20, shapes: "[[8, 64], [64, 64]]", source: "model.py(10): attend" },
  { part: "mlp", us: 30, shapes: "[[8, 64], [64, 256]]", source: "model.py(20): expand" },
];

/**
 * Twelve blocks of 50 us each way, and 100 us of optimizer: 1,300 us. The backward pass of
 * `gpt/h/1/mlp` takes `extraUs` more.
 */
export function gpt(extraUs = 0): Event[] {
  const forward = times(12, (block) =>
    PARTS.map(({ part, ...rest }) => ({
      ...rest,
      name: "aten::mm",
      scope: `gpt/h/${block}/${part}`,
      pass: "FORWARD" as const,
      flops: part === "mlp" ? 6e6 : 1e6,
    })),
  ).flat();
  const backward = forward.toReversed().map(({ scope, us }) => ({
    name: "MmBackward0",
    scope,
    pass: "BACKWARD" as const,
    us: us + (scope === "gpt/h/1/mlp" ? extraUs : 0),
  }));
  const update = { name: "aten::add_", scope: "AdamW", pass: "OPTIMIZER" as const, us: 100 };
  let endUs = 0;
  return [...forward, ...backward, update].map((event) => ({
    ...event,
    startUs: (endUs += event.us) - event.us,
  }));
}

/** A step of `gpt` each minute. */
export function gptJob(source: Source, minutes: number, extraUs?: (minute: number) => number) {
  return times(minutes, (minute) => traced(source, minute, gpt(extraUs?.(minute))));
}

/** 1,000 us. The host has two rows, and the GPU one. */
export const ON_GPU: Event[] = [
  { name: "aten::linear", startUs: 0, us: 400, scope: "net/fc", pass: "FORWARD" },
  { name: "aten::t", startUs: 0, us: 100, scope: "net/fc", pass: "FORWARD" },
  { name: "aten::addmm", startUs: 200, us: 200, scope: "net/fc", pass: "FORWARD", launch: 1 },
  { name: "aten::relu", startUs: 400, us: 100, scope: "net/act", pass: "FORWARD", launch: 2 },
  { name: "aten::addmm", kernel: "sgemm", startUs: 500, us: 400, scope: "net/fc", launch: 1 },
  { name: "aten::relu", kernel: "clamp", startUs: 900, us: 100, scope: "net/act", launch: 2 },
];
