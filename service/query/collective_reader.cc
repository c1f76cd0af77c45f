#include "service/query/collective_reader.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/record/kept_steps.h"
#include "core/record/stint.h"
#include "service/tables/calendar.h"
#include "service/tables/collectives.h"

namespace stepscope {
namespace {

using Number = std::optional<int64_t>;

// These two bound a query's time: workers' steps, and their collectives.
constexpr size_t kMostRows = 4096;
constexpr size_t kMostCalls = 400'000;
// Of a large job too, so that a late rank can be told from chance.
constexpr size_t kLeastSteps = 6;

// The numbers of a few workers' steps, the most wanted first: in turn the
// newest that is left, and one that halves the widest gap.
absl::StatusOr<std::vector<Number>> NumbersToRead(
    Transaction& transaction, const SelectedRun& run,
    std::span<const WorkerRow* const> workers, Range range) {
  const WorkerRow* newest = std::ranges::max(
      workers, {},
      [](const WorkerRow* worker) { return worker->activity.last_time_us; });
  absl::btree_map<Number, int64_t> times_us;
  for (const WorkerRow* worker : absl::flat_hash_set<const WorkerRow*>{
           workers.front(), workers.back(), newest}) {
    ASSIGN_OR_RETURN(
        const std::vector<CollectivesKey> keys,
        ListCollectiveSteps(transaction, run.row.id, worker->id, range));
    for (const CollectivesKey& key : keys)
      times_us[key.number] = std::max(times_us[key.number], key.time_us);
  }
  std::vector<std::pair<int64_t, Number>> by_age;
  by_age.reserve(times_us.size());
  for (const auto& [number, time_us] : times_us)
    by_age.emplace_back(time_us, number);
  std::ranges::sort(by_age, std::greater());

  std::vector<Number> numbers;
  std::vector<bool> is_taken(by_age.size());
  const auto take = [&](size_t i) {
    if (i >= by_age.size() || is_taken[i]) return;
    is_taken[i] = true;
    numbers.push_back(by_age[i].second);
  };
  for (size_t turn = 1; numbers.size() < by_age.size(); ++turn) {
    take(turn - 1);
    // 1/2, 1/4, 3/4, 1/8 and so on.
    const size_t parts = 2 * std::bit_floor(turn);
    take(by_age.size() * (2 * turn + 1 - parts) / parts);
  }
  return numbers;
}

struct UnmatchedStep {
  std::optional<int64_t> number;
  int64_t time_us = 0;
  bool is_warmup = false;
  std::vector<RankStep> ranks = {};
};

// Splits rows of one number into the steps that had it.
void AddSteps(const SelectedRun& run, std::vector<CollectivesRow>& rows,
              std::vector<UnmatchedStep>& steps) {
  absl::btree_map<size_t, std::vector<TracedStep>> by_attempt;
  absl::flat_hash_map<int64_t, CollectivesRow*> by_serial;
  for (CollectivesRow& row : rows) {
    const CollectivesKey& key = row.key;
    if (run.FindWorker(key.worker_id) == nullptr) continue;
    by_serial[key.serial] = &row;
    by_attempt[run.attempts.In({0, key.time_us + 1}).size()].push_back(
        {.number = key.number,
         .workers = {{key.worker_id, key.serial, key.time_us}}});
  }
  for (auto& [attempt, arrivals] : by_attempt) {
    std::vector<TracedStep> grouped;
    GroupSteps(std::move(arrivals), grouped);
    for (const TracedStep& traced : grouped) {
      UnmatchedStep& step = steps.emplace_back(traced.number, traced.time_us());
      for (const WorkerTrace& trace : traced.workers) {
        CollectivesRow& row = *by_serial[trace.serial];
        const size_t worker = run.positions[trace.worker_id];
        run.workers[worker].ForEachWarmup(
            &Warmups::traced, [&](const StepKey& key) {
              step.is_warmup |= std::cmp_equal(key.serial, trace.serial);
            });
        step.ranks.push_back({worker, row.figures, std::move(row.collectives)});
      }
      std::ranges::sort(step.ranks, {}, &RankStep::worker);
    }
  }
}

}  // namespace

absl::StatusOr<RunCollectives> ReadCollectives(Transaction& transaction,
                                               const SelectedRun& run,
                                               Range range) {
  RunCollectives result;
  std::vector<const WorkerRow*> workers;
  for (const WorkerRow& worker : run.workers) {
    if (worker.collective_steps == 0) continue;
    workers.push_back(&worker);
    result.is_sample |= worker.collective_steps > kUnthinnedSteps;
  }
  if (workers.empty()) return result;
  ASSIGN_OR_RETURN(const std::vector<Number> numbers,
                   NumbersToRead(transaction, run, workers, range));
  const size_t most_rows = std::max(kMostRows, kLeastSteps * run.row.workers);
  size_t rows_read = 0;
  size_t calls = 0;
  std::vector<UnmatchedStep> steps;
  for (const Number& number : numbers) {
    if (rows_read >= most_rows || calls >= kMostCalls) {
      result.is_sample = true;
      break;
    }
    ASSIGN_OR_RETURN(
        std::vector<CollectivesRow> rows,
        ReadCollectivesOfStep(transaction, run.row.id, number, range,
                              static_cast<int64_t>(most_rows)));
    rows_read += rows.size();
    for (const CollectivesRow& row : rows)
      calls += row.collectives.calls.size();
    AddSteps(run, rows, steps);
  }
  std::ranges::stable_sort(steps, {}, [](const UnmatchedStep& step) {
    return std::pair(step.time_us, step.number);
  });
  GroupWorkers expected;
  for (const UnmatchedStep& step : steps)
    CountGroupWorkers(step.ranks, expected);
  for (UnmatchedStep& step : steps) {
    MatchedStep& matched = result.steps.emplace_back(
        MatchedStep::Of(std::exchange(step.ranks, {}), expected));
    matched.number = step.number;
    matched.time_us = step.time_us;
    matched.is_warmup = step.is_warmup;
  }
  return result;
}

}  // namespace stepscope
