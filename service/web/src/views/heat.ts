// What the heat map shows: each worker's time in each window, against its peers' median.
import { windowMs } from "../charts/time_chart";
import { call } from "../data/api";
import type { Resolution, WorkerScore } from "../data/protos";
import { type Subject, selectorOf } from "../data/route";
import { PARTS } from "./breakdown";

const MOST_WORKERS = 1024;
/** Beyond this many points in all, windows get longer. */
const MOST_POINTS = 350_000;
/** Well within a reply's 4 MiB. */
const POINTS_PER_REQUEST = 80_000;

export interface HeatRow {
  worker: WorkerScore;
  /** By window; NaN without steps. */
  timeUs: Float64Array;
  /** The same for the median of its peer group. */
  peerTimeUs: Float64Array;
}

export interface Heat {
  startMs: number;
  windowMs: number;
  windows: number;
  /** The windows are longer than those that the server has. */
  coarsened: boolean;
  /** Times leave out communication. Otherwise they are step times. */
  ownTime: boolean;
  rows: HeatRow[];
}

/** Takes the lower of two middle values, as the slower of two workers is the one to show. */
function median(values: number[]): number {
  const known = Float64Array.from(values.filter((value) => !Number.isNaN(value))).sort();
  return known[(known.length - 1) >> 1] ?? NaN;
}

/** Stragglers stay, however many workers there are. The rest are spread evenly over the ranking. */
function sample(workers: WorkerScore[]): WorkerScore[] {
  if (workers.length <= MOST_WORKERS) return workers;
  const stragglers = workers.filter((each) => each.is_straggler).slice(0, MOST_WORKERS / 4);
  const rest = workers.filter((each) => !each.is_straggler);
  const stride = Math.max(1, rest.length / (MOST_WORKERS - stragglers.length));
  const kept = (index: number) => Math.floor(index / stride) > Math.floor((index - 1) / stride);
  return [...stragglers, ...rest.filter((_, index) => kept(index))].slice(0, MOST_WORKERS);
}

export async function loadHeat(
  subject: Subject,
  all: WorkerScore[],
  wantsOwnTime: boolean,
  signal: AbortSignal,
): Promise<Heat | null> {
  const selector = { ...selectorOf(subject), skip_warmup: true };
  const probe = async (ownTime: boolean) => {
    const metric = ownTime ? "METRIC_BREAKDOWN" : "METRIC_STEP_TIME";
    const reply = await call("getTimeSeries", { selector, metric }, signal);
    return reply.series[0]?.points.length ? ({ ownTime, metric, reply } as const) : undefined;
  };
  const whole = (wantsOwnTime ? await probe(true) : undefined) ?? (await probe(false));
  if (!whole || all.length === 0) return null;
  const { ownTime, metric, reply } = whole;
  const workers = sample(all);
  const [fromMs, toMs] = [Number(reply.range?.start_time), Number(reply.range?.end_time)];

  const windowsAt = (each: Resolution) =>
    Math.ceil(toMs / windowMs(each)) - Math.floor(fromMs / windowMs(each));
  const pointsPerWorker = (each: Resolution) => windowsAt(each) * reply.series.length;
  const resolution =
    (["RESOLUTION_MINUTE", "RESOLUTION_HOUR"] as const).find(
      (each) =>
        windowMs(each) >= windowMs(reply.resolution) &&
        pointsPerWorker(each) * workers.length <= MOST_POINTS,
    ) ?? "RESOLUTION_DAY";
  const [lengthMs, windows] = [windowMs(resolution), windowsAt(resolution)];
  const startMs = Math.floor(fromMs / lengthMs) * lengthMs;

  const counted = new Set<string>(ownTime ? PARTS.map(({ name }) => name) : ["step_time_avg"]);
  counted.delete("communication");
  const rows = workers.map((worker) => {
    const timeUs = new Float64Array(windows).fill(NaN);
    return { worker, timeUs, peerTimeUs: timeUs };
  });
  const byName = new Map(rows.map((row) => [row.worker.worker, row.timeUs]));
  const batch = Math.max(1, Math.floor(POINTS_PER_REQUEST / pointsPerWorker(resolution)));
  for (let first = 0; first < workers.length; first += batch) {
    const names = workers.slice(first, first + batch).map((each) => each.worker);
    const request = { selector: { ...selector, workers: names }, metric, resolution } as const;
    const { series } = await call("getTimeSeries", { ...request, per_worker: true }, signal);
    for (const { name, worker, points } of series) {
      const timeUs = byName.get(worker);
      if (!timeUs || !counted.has(name)) continue;
      for (const { time, value } of points) {
        const index = (Number(time) - startMs) / lengthMs;
        timeUs[index] = (timeUs[index] || 0) + value;
      }
    }
  }
  for (const peers of Map.groupBy(rows, (row) => row.worker.peer_group).values()) {
    const peerTimeUs = Float64Array.from({ length: windows }, (_, index) =>
      median(peers.map((row) => row.timeUs[index] ?? NaN)),
    );
    for (const row of peers) row.peerTimeUs = peerTimeUs;
  }
  const coarsened = resolution !== reply.resolution;
  return { startMs, windowMs: lengthMs, windows, coarsened, ownTime, rows };
}
