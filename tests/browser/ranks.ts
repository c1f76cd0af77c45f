// Made-up synchronous jobs: their heartbeats, and their collectives.
import { MINUTE_MS, type Source, START_MS, times } from "./jobs";

export const SECOND_US = 1e6;

export function frame(name: string, file: string, line: number, is_library = false): object {
  return { function: name, file, line, is_library };
}

const TRAIN = frame("train", "train.py", 20);

function sourceOf(run: string, rank: number): Source {
  return { model: "net", run, worker: `rank-${rank}`, labels: { rank: String(rank) } };
}

/** A heartbeat from each of `ranks`, in step 7 and with the fields that `more` gives. */
export function beats(
  run: string,
  ranks: number,
  more: (rank: number) => object = () => ({}),
  launchMs = START_MS,
): object[] {
  const uptime_us = (Date.now() - launchMs) * 1000;
  const usual = { uptime_us, period_us: 60 * SECOND_US, steps: 7, step: 7, age_us: 500_000 };
  return times(ranks, (rank) => ({
    source: { ...sourceOf(run, rank), start_time: new Date(launchMs) },
    timings: { heartbeat: { ...usual, ...more(rank) } },
  }));
}

/** For 38 s, rank `odd` has been in `where`, and the others have waited for it. */
export function hang(odd: number, where = frame("read_shard", "data.py", 41)) {
  const still = { still_us: 38 * SECOND_US, limit_us: 10 * SECOND_US };
  const pending = [{ group_id: "1", group: "dp", sequence: 1204, name: "all_reduce" }];
  const own = [frame("read", "gzip.py", 301, true), where, TRAIN];
  const waiting = [frame("all_reduce", "distributed_c10d.py", 2810, true), TRAIN];
  return (rank: number) => ({
    age_us: 38 * SECOND_US,
    stall: {
      ...still,
      threads: [{ name: "MainThread", frames: rank === odd ? own : waiting }],
      waits_for_peers: rank !== odd,
      recorder: { pending: rank === odd ? [] : pending },
    },
  });
}

/** Rank `odd` raised `exception`, and then the others lost their connection to it. */
export function crash(odd: number, exception: string) {
  const state = "RUN_STATE_FAILED";
  const first = { exception, frames: [frame("collate", "data.py", 12), TRAIN], age_us: SECOND_US };
  const later = {
    exception: "RuntimeError: Connection closed by peer",
    frames: [TRAIN],
    peer_fault: "PEER_FAULT_LOST",
  };
  return (rank: number) => ({ ending: { state, ...(rank === odd ? first : later) } });
}

/**
 * A traced step each minute: 1,000 us of compute, and an all-reduce of 4 MB whose transfer takes
 * 200 us. From minute `since` on, rank `late` computes for 500 us more, and the others wait.
 */
export function lateJob(ranks: number, minutes: number, late: number, since = 0): object[] {
  const traced = (rank: number, minute: number) => {
    const lastPs = minute >= since ? 1500e6 : 1000e6;
    const joinPs = rank === late ? lastPs : 1000e6;
    const inPs = lastPs + 200e6 - joinPs;
    const group = { group_string: 3, group_id: 1, group_size: ranks };
    const call = { kind: "COLLECTIVE_KIND_ALL_REDUCE", ...group, sequence: minute, bytes: 4e6 };
    return {
      source: sourceOf("late", rank),
      time: new Date(START_MS + minute * MINUTE_MS),
      steps: {
        strings: ["", "forward", "all_reduce", "dp"],
        lanes: [{ side: "SIDE_HOST" }],
        ops: [{ name_string: 1 }, { name_string: 2, kind: "OP_KIND_COMMUNICATION" }],
        steps: [
          {
            step: minute,
            op: [0, 1],
            start_ps: [0, joinPs],
            duration_ps: [joinPs, inPs],
            collectives: [{ ...call, start_ps: joinPs, duration_ps: inPs }],
          },
        ],
      },
    };
  };
  return times(minutes, (minute) => times(ranks, (rank) => traced(rank, minute))).flat();
}
