#include "service/upkeep/upkeep.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "core/base/wide_int.h"
#include "service/base/log.h"
#include "service/tables/garbage.h"
#include "service/tables/runs.h"
#include "service/upkeep/deletion.h"
#include "service/upkeep/fold.h"

namespace stepscope {
namespace {

// Bounds what a query of single workers or steps must read, however many
// workers there are.
constexpr int64_t kMaxRunBacklogSteps = 16'384;
// A query of the whole run replays about this many steps at most. More are
// folded ahead, unless their workers' own folds come soon: it is double work.
constexpr int64_t kFoldAheadWeight = 512 * Backlog::kTracedWeight;
constexpr int64_t kSoonUs = 10 * kUsPerSecond;
// How long the fold of a replica that died keeps the others from its run.
constexpr int64_t kClaimUs = 15 * kUsPerSecond;

// Runs a body that returns a flag, in a transaction of its own.
template <typename Body>
absl::StatusOr<bool> WriteOnce(Store& store, Body body) {
  bool result = false;
  RETURN_IF_ERROR(store.Write([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(result, body(transaction));
    return absl::OkStatus();
  }));
  return result;
}

absl::StatusOr<std::optional<RunRow>> ReadRun(Store& store, int64_t id) {
  std::optional<RunRow> run;
  RETURN_IF_ERROR(store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(run, FindRun(transaction, id));
    return absl::OkStatus();
  }));
  return run;
}

}  // namespace

bool Upkeep::RunOnce(KeepGoing keep_going) {
  context_.registry.Trim();
  context_.open_tables.CloseOld(context_.options.NowUs());
  absl::Status status = AdvanceCalendar();
  const absl::StatusOr<bool> folded = FoldBacklogs(Which::kDue, keep_going);
  const absl::StatusOr<bool> purged = Purge(keep_going);
  status.Update(folded.status());
  status.Update(purged.status());
  if (absl::IsUnavailable(status) || !context_.health.healthy()) {
    context_.health.Report(context_.store.Write([](Transaction& transaction) {
      Probe(transaction);
      return absl::OkStatus();
    }));
  }
  Complain(status);
  return status.ok() && (*folded || *purged);
}

void Upkeep::Complain(const absl::Status& status) {
  if (status.message() == last_complaint_) return;
  last_complaint_ = status.message();
  if (!status.ok())
    Log(LogLevel::kWarning, "upkeep failed", {{"cause", status.message()}});
}

absl::Status Upkeep::FoldAll(KeepGoing keep_going) {
  bool found = true;
  while (found && keep_going()) {
    ASSIGN_OR_RETURN(found, FoldBacklogs(Which::kAll, keep_going));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Upkeep::FoldBacklogs(Which which, KeepGoing keep_going) {
  std::vector<Backlog> backlogs;
  RETURN_IF_ERROR(context_.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(backlogs, ListBacklogs(transaction));
    return absl::OkStatus();
  }));
  bool found = false;
  absl::Status damage;
  for (auto first = backlogs.begin();
       first != backlogs.end() && keep_going();) {
    const int64_t run_id = first->run_id;
    const auto end = std::ranges::upper_bound(first, backlogs.end(), run_id, {},
                                              &Backlog::run_id);
    const std::vector<int64_t> workers = DueWorkers({first, end}, which);
    const bool ahead = which == Which::kDue && WaitsLong({first, end});
    first = end;
    if (workers.empty() && !ahead) continue;
    const absl::StatusOr<bool> folded =
        FoldRun(run_id, workers, ahead, keep_going);
    // One damaged run must not keep the others from being folded.
    if (!folded.ok() && !absl::IsDataLoss(folded.status())) return folded;
    damage.Update(folded.status());
    found |= folded.value_or(false);
  }
  if (!found) RETURN_IF_ERROR(damage);
  return found;
}

std::vector<int64_t> Upkeep::DueWorkers(std::span<Backlog> run,
                                        Which which) const {
  const Options& options = context_.options;
  const absl::Time now = options.clock();
  const int64_t due_us = absl::ToUnixMicros(now - options.fold_after);
  int64_t total = 0;
  for (const Backlog& backlog : run) total += backlog.weight;
  constexpr int64_t kMaxTotal = kMaxRunBacklogSteps * Backlog::kTracedWeight;
  // Well below the bound, so that the next fold is not due at once.
  const int64_t wanted_total = total > kMaxTotal ? kMaxTotal * 7 / 8 : total;

  std::ranges::stable_sort(run, std::greater(), &Backlog::weight);
  std::vector<int64_t> workers;
  for (const Backlog& backlog : run) {
    if (which == Which::kAll || total > wanted_total ||
        backlog.since_us <= due_us ||
        backlog.weight / Backlog::kTracedWeight >= options.fold_steps) {
      workers.push_back(backlog.worker_id);
      total -= backlog.weight;
    }
  }
  return workers;
}

bool Upkeep::WaitsLong(std::span<const Backlog> run) const {
  const int64_t now_us = context_.options.NowUs();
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
        const bool claimed, WriteOnce(store, [&](Transaction& transaction) {
          return ClaimRun(transaction, run_id, until_us - kClaimUs, until_us);
        }));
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
  purge_shared_ = true;
  return context_.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(runs_to_purge_, ListRunIds(transaction));
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> Upkeep::Purge(KeepGoing keep_going) {
  // A few at a time, so that folds get their turn.
  constexpr int kTransactions = 32;
  bool has_deleted = false;
  RETURN_IF_ERROR(context_.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(has_deleted, HasDeletedRuns(transaction));
    return absl::OkStatus();
  }));
  for (int i = 0; i < kTransactions && keep_going(); ++i) {
    if (has_deleted) {
      ASSIGN_OR_RETURN(has_deleted,
                       WriteOnce(context_.store, PurgeDeletedRuns));
    } else if (purge_shared_) {
      ASSIGN_OR_RETURN(purge_shared_,
                       WriteOnce(context_.store, [&](Transaction& transaction) {
                         return PurgeAged(transaction, ageing_.calendar());
                       }));
    } else if (!runs_to_purge_.empty()) {
      ASSIGN_OR_RETURN(const bool more, PurgeRun(runs_to_purge_.back()));
      if (!more) runs_to_purge_.pop_back();
    } else {
      return false;
    }
  }
  return true;
}

absl::StatusOr<bool> Upkeep::PurgeRun(int64_t run_id) {
  ASSIGN_OR_RETURN(const bool found,
                   WriteOnce(context_.store, [&](Transaction& transaction) {
                     return PurgeAged(transaction, ageing_.calendar(), run_id);
                   }));
  if (!found && context_.options.retention) {
    // One damaged run must not keep the others from being purged.
    const absl::Status status = RemoveIfExpired(run_id);
    if (!absl::IsDataLoss(status)) RETURN_IF_ERROR(status);
  }
  return found;
}

absl::Status Upkeep::RemoveIfExpired(int64_t run_id) {
  ASSIGN_OR_RETURN(const std::optional<RunRow> run,
                   ReadRun(context_.store, run_id));
  const int64_t expired_us = ageing_.IdleRunsExpireUs();
  if (!run || !IsIdleSince(*run, expired_us)) return absl::OkStatus();
  return RemoveRun(context_, run->model, run->name, expired_us).status();
}

}  // namespace stepscope
