import type { Request } from "./api";
import type { KeptReason, KeptStep } from "./protos";
import { type Route, viewLink } from "./route";

const REASONS: Partial<Record<KeptReason, string>> = {
  KEPT_REASON_NEWEST: "newest",
  KEPT_REASON_TYPICAL: "typical",
  KEPT_REASON_SLOWEST: "slowest traced",
  KEPT_REASON_LEVEL: "typical of its stretch",
  KEPT_REASON_CAPTURED: "captured",
  KEPT_REASON_WARMUP: "warm-up",
};

export function reasonsOf({ reasons }: KeptStep): string {
  const isTypical = reasons.includes("KEPT_REASON_TYPICAL");
  const told = reasons.filter((reason) => !isTypical || reason !== "KEPT_REASON_LEVEL");
  return told.flatMap((reason) => REASONS[reason] ?? []).join(", ") || "recent";
}

interface Numbered {
  run: string;
  step?: number;
  time?: Date;
}

/**
 * The settings that name a step. The server takes the newest with a number, so one whose number
 * returns after a restart, or that has none, is told by the time of the next such `kept` step.
 */
export function placeOf({ run, step, time }: Numbered, kept: KeptStep[]): Route {
  const rival = kept.find(
    (other) => (step === undefined || other.step === step) && Number(other.time) > Number(time),
  );
  return { run, step: step?.toString(), until: rival?.time?.toISOString() };
}

export function stepLink(step: Numbered, kept: KeptStep[]): string {
  return viewLink("step", placeOf(step, kept));
}

/** Escaped, since a name may hold a comma. */
export function joinWorkers(names: string[]): string {
  return names.map((name) => name.replaceAll("%", "%25").replaceAll(",", "%2C")).join(",");
}

export function splitWorkers(joined?: string): string[] | undefined {
  return joined?.split(",").map((name) => name.replaceAll("%2C", ",").replaceAll("%25", "%"));
}

export function parseStep(text?: string): number | undefined {
  return text && /^-?\d+$/.test(text) ? Number(text) : undefined;
}

/** What GetStep and GetTimeline both take. */
export type StepRequest = Pick<Request<"getStep">, "selector" | "step">;
