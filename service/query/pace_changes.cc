#include "service/query/pace_changes.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "core/analysis/change_points.h"
#include "core/analysis/median.h"
#include "core/base/status_macros.h"
#include "service/tables/step_blocks.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

struct Hour {
  int64_t start_us = 0;
  int64_t worker_id = 0;
  bool is_timed = false;
  double mean_ps = 0;
  double median_ps = 0;
  double median_before_ps = 0;  // Of the hour before.
  double change = 0;
};

struct PaceChange {
  Range range;
  double change = 0;
};

// As a fraction of the lower.
double Change(double before_ps, double after_ps) {
  return std::abs(after_ps - before_ps) /
         std::max(1.0, std::min(before_ps, after_ps));
}

absl::StatusOr<std::vector<Hour>> ReadHours(Transaction& transaction,
                                            int64_t run_id,
                                            std::span<const int64_t> worker_ids,
                                            Range range) {
  range.start_us = WindowStart(Level::kHour, range.start_us);
  absl::btree_map<int64_t, Hour> by_start;
  for (const int64_t id : worker_ids) {
    RETURN_IF_ERROR(ForEachSummary(
        transaction, run_id, {id, id}, {Level::kHour, range},
        [&](Window window, StepSummary& summary) {
          const Distribution& time_ps = summary.step_time_ps();
          if (time_ps.stat().empty()) return;
          by_start.try_emplace(window.start_us,
                               Hour{.start_us = window.start_us,
                                    .worker_id = id,
                                    .is_timed = summary.timed_steps() > 0,
                                    .mean_ps = time_ps.stat().mean(),
                                    .median_ps = time_ps.percentiles().p50});
        }));
  }
  std::vector<Hour> hours;
  hours.reserve(by_start.size());
  for (const auto& [start_us, hour] : by_start) hours.push_back(hour);
  for (size_t i = 0; i < hours.size(); ++i) {
    const Hour& before = hours[std::max<size_t>(i, 1) - 1];
    const Hour& after = hours[std::min(i + 1, hours.size() - 1)];
    hours[i].median_before_ps = before.median_ps;
    hours[i].change = Change(before.mean_ps, hours[i].mean_ps) +
                      Change(hours[i].mean_ps, after.mean_ps);
  }
  return hours;
}

// Goes through it in stretches of whole minutes that could hold a level. Their
// medians are blind to a lone checkpoint, as a shift is.
absl::Status AddChanges(Transaction& transaction, int64_t run_id,
                        const Hour& hour, std::vector<PaceChange>& changes) {
  absl::btree_map<int64_t, std::vector<double>> minutes_ps;
  RETURN_IF_ERROR(ForEachStepIn(
      transaction, run_id, {hour.worker_id, hour.worker_id},
      {hour.start_us, hour.start_us + kUsPerHour},
      [&](int64_t, const StepEntry& entry) {
        if (!entry.is_phase && entry.busy_ps.has_value() != hour.is_timed) {
          minutes_ps[WindowStart(Level::kMinute, entry.time_us)].push_back(
              static_cast<double>(entry.duration_ps));
        }
        return absl::OkStatus();
      }));
  double before_ps = hour.median_before_ps;
  int64_t start_us = hour.start_us;
  std::vector<double> stretch_ps;
  for (const auto& [minute_us, steps_ps] : minutes_ps) {
    stretch_ps.insert(stretch_ps.end(), steps_ps.begin(), steps_ps.end());
    if (stretch_ps.size() < kLeastLevelSteps &&
        minute_us != minutes_ps.rbegin()->first)
      continue;
    const double median_ps = Median(std::exchange(stretch_ps, {}));
    const int64_t end_us = minute_us + kUsPerMinute;
    changes.push_back({{std::exchange(start_us, end_us), end_us},
                       Change(std::exchange(before_ps, median_ps), median_ps)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Range>> FindPaceChanges(
    Transaction& transaction, int64_t run_id,
    std::span<const int64_t> worker_ids, Range range, size_t most_hours,
    double least_change) {
  ASSIGN_OR_RETURN(std::vector<Hour> hours,
                   ReadHours(transaction, run_id, worker_ids, range));
  std::ranges::stable_sort(hours, std::greater(), &Hour::change);
  std::vector<PaceChange> changes;
  for (const Hour& hour : hours | std::views::take(most_hours))
    RETURN_IF_ERROR(AddChanges(transaction, run_id, hour, changes));
  std::ranges::stable_sort(changes, std::greater(), &PaceChange::change);
  std::vector<Range> ranges;
  for (const PaceChange& each : changes) {
    if (each.change >= least_change) ranges.push_back(each.range);
  }
  return ranges;
}

}  // namespace stepscope
