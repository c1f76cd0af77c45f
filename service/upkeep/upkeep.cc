#include "service/upkeep/upkeep.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "core/base/wide_int.h"
#include "service/base/counters.h"
#include "service/base/log.h"
#include "service/store/sql.h"
#include "service/tables/garbage.h"
#include "service/tables/kept_steps.h"
#include "service/tables/runs.h"
#include "service/tables/windows.h"
#include "service/upkeep/deletion.h"
#include "service/upkeep/fold.h"

namespace stepscope {
namespace {

void SetStoreFigures(const StoreFigures& store) {
  SetGauge(Gauge::kStoreSizeBytes, store.size_bytes);
  if (!store.free_bytes) return;
  SetGauge(Gauge::kStoreFreeBytes, *store.free_bytes);
  SetGauge(Gauge::kStoreReserveBytes, store.reserve_bytes);
  SetGauge(Gauge::kStoreDamaged, store.damaged ? 1 : 0);
}

// Bounds what a query of single workers or steps must read, however many
// workers there are.
constexpr int64_t kMaxRunBacklogSteps = 16'384;
// A query of the whole run replays about this many steps at most. More are
// folded ahead, unless their workers' own folds come soon: it is double work.
constexpr int64_t kFoldAheadWeight = 512 * Backlog::kTracedWeight;
constexpr int64_t kSoonUs = 10 * kUsPerSecond;
// How long the fold of a replica that died keeps the others from its run.
constexpr int64_t kClaimUs = 15 * kUsPerSecond;

absl::StatusOr<std::optional<RunRow>> ReadRun(
    Store& store, int64_t id, IfDamaged if_damaged = IfDamaged::kFail) {
  return ReadValue(store,
                   [&](Transaction& t) { return FindRun(t, id, if_damaged); });
}

}  // namespace

bool Upkeep::RunOnce(KeepGoing keep_going) {
  context_.registry.Trim();
  context_.open_tables.CloseOld(context_.options.NowUs());
  setbacks_.ForgetOld(context_.options.SteadyUs());
  store_is_down_ = false;
  const auto go_on = [&] { return !store_is_down_ && keep_going(); };

  const bool has_room = WatchStore(keep_going);
  Attempt({"age"}, [&] { return AdvanceCalendar(); });
  // The reserve is for deletions, and a fold may need more than it frees.
  bool folded = false;
  if (has_room) {
    Attempt({"fold"}, [&] {
      ASSIGN_OR_RETURN(folded, FoldBacklogs(Which::kDue, go_on));
      return absl::OkStatus();
    });
  }
  const bool purged = Purge(go_on);
  Attempt({"repair"}, [&] { return context_.store.Repair(keep_going); });
  if (purged && shrink_due_) Shrink(keep_going);
  return folded || purged;
}

bool Upkeep::WatchStore(KeepGoing keep_going) {
  Store& store = context_.store;
  StoreHealth& health = context_.health;
  if (const int64_t now_us = context_.options.SteadyUs();
      now_us >= measure_at_us_) {
    measure_at_us_ = now_us + kUsPerSecond;
    if (shrink_due_ || !health.healthy()) Shrink(keep_going);
    // A database that is out of reach would keep the round waiting.
    if (store.exclusive() || health.healthy()) {
      if (const auto figures = store.Measure(); figures.ok())
        SetStoreFigures(*figures);
    }
  }
  const absl::Status room = store.CheckRoom();
  if (!room.ok() || !health.healthy())
    health.Report(room.ok() ? store.Write(ProbeForRoom) : room);
  return room.ok();
}

void Upkeep::Shrink(KeepGoing keep_going) {
  Attempt({"shrink"}, [&] {
    ASSIGN_OR_RETURN(const bool done, context_.store.Shrink(keep_going));
    shrink_due_ = !done;
    return absl::OkStatus();
  });
}

bool Upkeep::Attempt(Chore chore, absl::FunctionRef<absl::Status()> work) {
  const int64_t started_us = context_.options.SteadyUs();
  if (store_is_down_ || !setbacks_.IsDue(chore, started_us)) return false;
  const absl::Status status = work();
  if (status.ok()) setbacks_.NoteSuccess(chore);
  if (status.ok() || absl::IsCancelled(status)) return status.ok();

  if (absl::IsUnavailable(status) || absl::IsUnknown(status)) {
    // The fault may be the whole store's, and then no chore is to blame.
    if (const absl::Status probe = context_.store.Write(Probe); !probe.ok()) {
      context_.health.Report(probe);
      store_is_down_ = true;
      return false;
    }
  }
  if (setbacks_.NoteFailure(chore, status.message(), started_us,
                            context_.options.SteadyUs())) {
    Complain(chore, status);
  }
  return false;
}

void Upkeep::Complain(Chore chore, const absl::Status& failure) {
  if (chore.run_id == 0) {
    Log(LogLevel::kWarning, "upkeep failed",
        {{"chore", chore.name}, {"cause", failure.message()}});
    return;
  }
  // A run that was deleted has only its id.
  const RunRow run = ReadRun(context_.store, chore.run_id, IfDamaged::kAsEmpty)
                         .value_or(std::nullopt)
                         .value_or(RunRow());
  Log(LogLevel::kWarning, "upkeep failed",
      {{"chore", chore.name},
       {"model", run.model},
       {"run", run.name},
       {"run_id", chore.run_id},
       {"cause", failure.message()}});
}

absl::Status Upkeep::FoldAll(KeepGoing keep_going) {
  bool found = true;
  while (found && keep_going()) {
    ASSIGN_OR_RETURN(found, FoldBacklogs(Which::kAll, keep_going));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Upkeep::FoldBacklogs(Which which, KeepGoing keep_going) {
  ASSIGN_OR_RETURN(std::vector<Backlog> backlogs,
                   ReadValue(context_.store, ListBacklogs));
  bool found = false;
  absl::Status failure;
  for (auto first = backlogs.begin();
       first != backlogs.end() && keep_going();) {
    const int64_t run_id = first->run_id;
    const auto end = std::ranges::upper_bound(first, backlogs.end(), run_id, {},
                                              &Backlog::run_id);
    const std::vector<int64_t> workers = DueWorkers({first, end}, which);
    const bool ahead = which == Which::kDue && WaitsLong({first, end});
    first = end;
    if (workers.empty() && !ahead) continue;
    const auto fold = [&] {
      ASSIGN_OR_RETURN(const bool folded,
                       FoldRun(run_id, workers, ahead, keep_going));
      found |= folded;
      return absl::OkStatus();
    };
    if (which == Which::kDue) {
      Attempt({"fold", run_id}, fold);
    } else {
      failure.Update(fold());
    }
  }
  if (!found) RETURN_IF_ERROR(failure);
  return found;
}

std::vector<int64_t> Upkeep::DueWorkers(std::span<Backlog> run,
                                        Which which) const {
  const Options& options = context_.options;
  const int64_t now_us = context_.time.Now().latest_us;
  const auto has_waited = [&](const Backlog& backlog) {
    // One that seems to begin in the future began under a wrong clock.
    return absl::Microseconds(now_us - backlog.since_us) >=
               options.fold_after ||
           backlog.since_us > now_us + Timekeeper::kToleranceUs;
  };
  int64_t total = 0;
  for (const Backlog& backlog : run) total += backlog.weight;
  constexpr int64_t kMaxTotal = kMaxRunBacklogSteps * Backlog::kTracedWeight;
  // Well below the bound, so that the next fold is not due at once.
  const int64_t wanted_total = total > kMaxTotal ? kMaxTotal * 7 / 8 : total;

  std::ranges::stable_sort(run, std::greater(), &Backlog::weight);
  std::vector<int64_t> workers;
  for (const Backlog& backlog : run) {
    if (which == Which::kAll || total > wanted_total || has_waited(backlog) ||
        backlog.weight / Backlog::kTracedWeight >= options.fold_steps) {
      workers.push_back(backlog.worker_id);
      total -= backlog.weight;
    }
  }
  return workers;
}

bool Upkeep::WaitsLong(std::span<const Backlog> run) const {
  const int64_t now_us = context_.time.Now().latest_us;
  const Int128 due_weight =
      context_.options.fold_steps * Backlog::kTracedWeight;
  int64_t slow_weight = 0;
  for (const Backlog& backlog : run) {
    // At its pace so far, it takes longer to fill.
    if (Int128{backlog.weight} * kSoonUs <
        due_weight * (now_us - backlog.since_us)) {
      slow_weight += backlog.weight;
    }
  }
  return slow_weight >= kFoldAheadWeight;
}

absl::StatusOr<bool> Upkeep::FoldRun(int64_t run_id,
                                     std::span<const int64_t> worker_ids,
                                     bool ahead, KeepGoing keep_going) {
  Store& store = context_.store;
  if (worker_ids.empty()) {
    // Spares a claim, which is a write.
    ASSIGN_OR_RETURN(const std::optional<RunRow> run, ReadRun(store, run_id));
    if (!run || run->unfolded_weight < kFoldAheadWeight) return false;
  }
  const int64_t until_us = context_.options.NowUs() + kClaimUs;
  if (!store.exclusive()) {
    ASSIGN_OR_RETURN(
        const bool claimed,
        WriteValue(store, ClaimRun, run_id, until_us - kClaimUs, until_us));
    if (!claimed) return false;
  }
  bool folded = false;
  while (keep_going() && context_.options.NowUs() < until_us) {
    if (ahead) {
      ASSIGN_OR_RETURN(const bool advanced,
                       FoldAhead(context_, run_id, kFoldAheadWeight));
      folded |= advanced;
    }
    if (worker_ids.empty()) break;
    ASSIGN_OR_RETURN(const FoldResult result,
                     Fold(context_, run_id, worker_ids));
    worker_ids = worker_ids.subspan(result.workers);
    folded |= result.records > 0;
  }
  if (!store.exclusive()) {
    RETURN_IF_ERROR(store.Write([&](Transaction& transaction) {
      ReleaseRun(transaction, run_id);
      return absl::OkStatus();
    }));
  }
  return folded;
}

absl::Status Upkeep::AdvanceCalendar() {
  ASSIGN_OR_RETURN(const bool aged, ageing_.Advance());
  if (!aged) return absl::OkStatus();
  purge_windows_ = purge_streams_ = true;
  ASSIGN_OR_RETURN(runs_to_purge_, ReadValue(context_.store, ListRunIds));
  return absl::OkStatus();
}

bool Upkeep::Purge(KeepGoing keep_going) {
  // A few at a time, so that folds get their turn.
  constexpr int kTransactions = 64;
  int transactions_left = kTransactions;
  const auto go_on = [&] { return transactions_left > 0 && keep_going(); };
  // Returns whether the chore is finished.
  const auto finish =
      [&](Chore chore, absl::FunctionRef<absl::StatusOr<bool>()> purge_some) {
        bool found = true;
        const auto step = [&] {
          ASSIGN_OR_RETURN(found, purge_some());
          --transactions_left;
          shrink_due_ |= found;
          return absl::OkStatus();
        };
        while (found) {
          if (!go_on() || !Attempt(chore, step)) return false;
        }
        return true;
      };
  const auto finish_writing = [&](Chore chore, auto body) {
    return finish(chore, [&] { return WriteValue(context_.store, body); });
  };

  std::vector<int64_t> deleted;
  Attempt({"purge"}, [&] {
    ASSIGN_OR_RETURN(deleted, ReadValue(context_.store, ListDeletedRuns));
    return absl::OkStatus();
  });
  for (const int64_t run_id : deleted) {
    finish_writing({"purge", run_id}, [&](Transaction& transaction) {
      absl::StatusOr<bool> found =
          PurgeDeletedRun(transaction, run_id, purge_turn_);
      if (!found.ok()) ++purge_turn_;
      return found;
    });
  }
  if (purge_windows_)
    purge_windows_ = !finish_writing({"purge windows"}, PurgeAgedWindows);
  if (purge_streams_)
    purge_streams_ = !finish_writing({"purge streams"}, PurgeIdleStreams);
  std::erase_if(runs_to_purge_, [&](int64_t run_id) {
    return finish({"age", run_id}, [&] { return PurgeRun(run_id); });
  });
  return transactions_left < kTransactions;
}

absl::StatusOr<bool> Upkeep::PurgeRun(int64_t run_id) {
  absl::StatusOr<bool> found = WriteValue(
      context_.store, PurgeAgedOfRun, run_id, context_.options.kept_steps_age);
  // A run whose windows cannot be purged still expires.
  if (!found.value_or(false) && context_.options.retention)
    RETURN_IF_ERROR(RemoveIfExpired(run_id));
  if (!found.ok() || *found) return found;
  const Options& options = context_.options;
  RETURN_IF_ERROR(context_.store.Write([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(const uint64_t bytes, KeptStepBytes(transaction, run_id));
    if (bytes <= options.kept_steps_bytes) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Calendar calendar, GetCalendar(transaction));
    return TrimKeptSteps(transaction, run_id,
                         {KeptStepsFromUs(calendar, options.kept_steps_age),
                          options.kept_steps_bytes});
  }));
  return false;
}

absl::Status Upkeep::RemoveIfExpired(int64_t run_id) {
  ASSIGN_OR_RETURN(const std::optional<RunRow> run,
                   ReadRun(context_.store, run_id));
  const int64_t expired_us = ageing_.IdleRunsExpireUs();
  if (!run || !IsIdleSince(*run, expired_us)) return absl::OkStatus();
  return RemoveRun(context_, run->model, run->name, expired_us).status();
}

}  // namespace stepscope
