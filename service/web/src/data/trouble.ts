// What is wrong with the server as a whole, which the page says once, however many panels it hits.
import { Store } from "./store";

/** With no reply of any kind for this long, the server is said to stall. */
const PATIENCE_MS = 10_000;

/** A failure that is not about what was asked. */
export class Outage extends Error {}

/** Since when requests have waited without any reply, once that is too long. */
export const stalledSince = new Store<Date | undefined>(undefined);

let waiting = 0;
let timer: ReturnType<typeof setTimeout> | undefined;

function watch(): void {
  const since = new Date();
  timer ??= setTimeout(() => stalledSince.set(stalledSince.value ?? since), PATIENCE_MS);
}

function stopWatching(): void {
  clearTimeout(timer);
  timer = undefined;
}

/** Gives `reply`, and keeps `stalledSince`. One slow query among quick ones is no stall. */
export async function watched<T>(reply: Promise<T>): Promise<T> {
  waiting++;
  watch();
  try {
    const value = await reply;
    stopWatching();
    if (stalledSince.value) stalledSince.set(undefined);
    return value;
  } finally {
    if (--waiting > 0) watch();
    else stopWatching();
  }
}

export interface Failure {
  message: string;
  isOutage: boolean;
  /** An earlier answer is still shown. */
  hasOldData: boolean;
}

/** One for each query on the page whose last try failed. */
export const failures = new Store<Failure[]>([]);

/** Returns the function that withdraws it. */
export function report(failure: Failure): () => void {
  failures.set([...failures.value, failure]);
  return () => failures.set(failures.value.filter((each) => each !== failure));
}

/** Whether it belongs in the banner, and not in one panel. */
export function isGeneral(failure: Failure, all: Failure[]): boolean {
  return (
    failure.isOutage || all.some((each) => each !== failure && each.message === failure.message)
  );
}
