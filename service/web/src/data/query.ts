import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { call, type Method, type Reply, type Request } from "./api";
import { route, type Subject, selectorOf } from "./route";
import { Store } from "./store";
import { type Failure, Outage, report } from "./trouble";

const REFRESH_MS = 5000;
/** A slow query rests this many times as long as it took, to spare the server. */
const REST_FACTOR = 10;
const MOST_REST_MS = 30_000;

export interface Query<T> {
  /** The last answer, which stays while the next is fetched, and if a refresh fails. */
  data?: T;
  failure?: Failure;
  /** `data`, if any, answers an earlier question. */
  loading: boolean;
}

const refreshes = new Store(0);

export function refreshAll(): void {
  refreshes.set(refreshes.value + 1);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Runs `load` whenever the JSON of `question` changes, which must cover all that `load` reads.
 * It runs again while the page is live and visible, unless `poll` is false.
 */
export function useQuery<T>(
  question: unknown,
  load: (signal: AbortSignal) => Promise<T>,
  poll = true,
): Query<T> {
  const key = JSON.stringify(question);
  const [answer, setAnswer] = useState<{ key?: string; data?: T; failure?: Failure }>({});
  const latest = useRef(load);
  latest.current = load;

  useEffect(() => {
    const abort = new AbortController();
    let [running, dueMs] = [false, 0];
    const run = async () => {
      if (running) return;
      running = true;
      const startMs = performance.now();
      try {
        const data = await latest.current(abort.signal);
        if (abort.signal.aborted) return;
        setAnswer({ key, data });
        const endMs = performance.now();
        const restMs = Math.min(MOST_REST_MS, REST_FACTOR * (endMs - startMs));
        dueMs = poll ? endMs + Math.max(REFRESH_MS, restMs) : Infinity;
      } catch (error) {
        if (abort.signal.aborted) return;
        const cause = { message: messageOf(error), isOutage: error instanceof Outage };
        setAnswer((last) => {
          const data = last.key === key ? last.data : undefined;
          return { key, data, failure: { ...cause, hasOldData: data !== undefined } };
        });
        dueMs = performance.now() + REFRESH_MS;
      }
      running = false;
    };
    void run();
    const timer = setInterval(() => {
      if (route.value.live !== "off" && !document.hidden && performance.now() >= dueMs) void run();
    }, 500);
    const unsubscribe = refreshes.subscribe(() => void run());
    return () => {
      abort.abort();
      clearInterval(timer);
      unsubscribe();
    };
  }, [key, poll]);

  const loading = answer.key !== key;
  const failure = loading ? undefined : answer.failure;
  useLayoutEffect(() => failure && report(failure), [failure]);
  return { data: answer.data, failure, loading };
}

/** One RPC about the steps of `subject`. */
export function useRpc<M extends Method>(
  method: M,
  subject: Subject,
  request?: Request<M>,
): Query<Reply<M>> {
  return useQuery([method, subject, request], (signal) =>
    call(method, Object.assign({ selector: selectorOf(subject) }, request), signal),
  );
}
