#include "core/analysis/uneven_change.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/change.h"
#include "core/analysis/median.h"
#include "core/analysis/student.h"
#include "core/analysis/worker_steps.h"
#include "core/views/conversions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

constexpr double kLeastShareOfStep = 0.05;
// That any worker is named by chance, however many there are.
constexpr double kChanceOfFalseAlarm = 0.003;

using Workers = std::vector<const WorkerSteps*>;

Workers ComparableWorkers(const Evidence& side) {
  Workers workers;
  for (const WorkerSteps& worker : side.workers) {
    if (worker.summary.traced_steps() >= 2 && worker.is_comparable() &&
        worker.time_ps().mean() > 0)
      workers.push_back(&worker);
  }
  return workers;
}

size_t CountTracedWorkers(const Evidence& side) {
  return std::ranges::count_if(side.workers, [](const WorkerSteps& worker) {
    return worker.summary.traced_steps() > 0;
  });
}

Mean OwnTime(const WorkerSteps* worker) {
  return Mean::OfTime(worker->time_ps(), worker->time_ps().count());
}

struct Pair {
  double change_us() const {
    return OwnTime(other).value - OwnTime(base).value;
  }
  double log_ratio() const {
    return std::log(OwnTime(other).value / OwnTime(base).value);
  }
  // Comparable workers always have one.
  Uncertainty doubt() const {
    return Uncertainty::OfLogRatio(OwnTime(base), OwnTime(other))
        .value_or(Uncertainty{});
  }

  const WorkerSteps* base = nullptr;
  const WorkerSteps* other = nullptr;
  bool may_be_named = false;
};

// Pairs namesakes, and then the rest in order of own time, as when hosts were
// replaced. Their roles may differ, so of those only the slowest pair may be
// named, and only if both run the same ops.
std::vector<Pair> PairWorkers(const Workers& base, const Workers& other) {
  std::vector<Pair> pairs;
  Workers base_rest;
  Workers other_rest;
  for (const WorkerSteps* worker : base) {
    const auto same =
        std::ranges::equal_range(other, worker->name, {}, &WorkerSteps::name);
    if (same.empty()) {
      base_rest.push_back(worker);
    } else {
      pairs.push_back({worker, same.front(), /*may_be_named=*/true});
    }
  }
  std::ranges::set_difference(other, base, std::back_inserter(other_rest), {},
                              &WorkerSteps::name, &WorkerSteps::name);
  const auto own_us = [](const WorkerSteps* worker) {
    return OwnTime(worker).value;
  };
  std::ranges::stable_sort(base_rest, std::greater(), own_us);
  std::ranges::stable_sort(other_rest, std::greater(), own_us);
  const size_t count = std::min(base_rest.size(), other_rest.size());
  for (size_t i = 0; i < count; ++i) {
    const WorkerSteps* from = base_rest[i * base_rest.size() / count];
    const WorkerSteps* to = other_rest[i * other_rest.size() / count];
    pairs.push_back(
        {from, to,
         i == 0 && from->summary.op_set_hash == to->summary.op_set_hash});
  }
  return pairs;
}

// What most workers changed by in the direction of `sign`, or else 0: a worker
// that stays as it was has not changed, whatever the others do.
double UsualChange(std::span<const Pair> pairs, double (Pair::*figure)() const,
                   int sign) {
  std::vector<double> changes;
  changes.reserve(pairs.size());
  for (const Pair& pair : pairs) changes.push_back(sign * (pair.*figure)());
  // Of two workers, the median would be half of the change that is sought.
  changes.erase(std::ranges::max_element(changes));
  return sign * std::max(0.0, Median(changes));
}

// A hook traces few steps, which say little of one worker's noise.
Uncertainty UsualDoubt(std::span<const Pair> pairs) {
  std::vector<double> errors;
  errors.reserve(pairs.size());
  double degrees_of_freedom = 0;
  for (const Pair& pair : pairs) {
    const Uncertainty doubt = pair.doubt();
    errors.push_back(doubt.standard_error);
    // A median is about as sure as the mean of half as many.
    degrees_of_freedom += doubt.degrees_of_freedom / 2;
  }
  return {Median(errors), degrees_of_freedom};
}

// Of those that got slower, or for a `sign` of -1, faster.
UnevenChange GreatestChange(std::span<const Pair> pairs, int sign) {
  const double usual_us = UsualChange(pairs, &Pair::change_us, sign);
  const double usual_log_ratio = UsualChange(pairs, &Pair::log_ratio, sign);
  const Uncertainty usual_doubt = UsualDoubt(pairs);
  UnevenChange greatest;
  for (const Pair& pair : pairs) {
    const double base_us = OwnTime(pair.base).value;
    const double new_us = OwnTime(pair.other).value;
    // A change that all share may be of one size, or in one proportion.
    const double excess_us =
        std::min(sign * (pair.change_us() - usual_us),
                 sign * (new_us - base_us * std::exp(usual_log_ratio)));
    const double step_us = PsToUs(pair.base->summary.traced_ps.stat().mean());
    if (!pair.may_be_named || excess_us < kLeastShareOfStep * step_us) continue;
    // A mean that rests on one stall has an error to match.
    const double error =
        std::max(pair.doubt().standard_error, usual_doubt.standard_error);
    const double expected_us = new_us - sign * excess_us;
    const double chance =
        StudentTail(std::abs(std::log(new_us / expected_us)) / error,
                    usual_doubt.degrees_of_freedom);
    if (2 * chance * static_cast<double>(pairs.size()) > kChanceOfFalseAlarm)
      continue;
    ++greatest.changed_workers;
    if (excess_us <= greatest.excess_us) continue;
    greatest = {.base_worker = pair.base->name,
                .new_worker = pair.other->name,
                .base_us = base_us,
                .new_us = new_us,
                .excess_us = excess_us,
                .changed_workers = greatest.changed_workers};
  }
  return greatest;
}

}  // namespace

std::optional<UnevenChange> FindUnevenChange(const Evidence& base,
                                             const Evidence& other) {
  const std::vector<Pair> pairs =
      PairWorkers(ComparableWorkers(base), ComparableWorkers(other));
  if (pairs.size() < 2) return std::nullopt;
  UnevenChange change =
      std::ranges::max({GreatestChange(pairs, +1), GreatestChange(pairs, -1)},
                       {}, &UnevenChange::excess_us);
  if (change.changed_workers == 0) return std::nullopt;
  change.traced_workers =
      std::max(CountTracedWorkers(base), CountTracedWorkers(other));
  return change;
}

void AddUnevenChangeNote(const UnevenChange& change, Notes& notes) {
  const std::string of_base =
      change.base_worker == change.new_worker
          ? ""
          : absl::StrCat(" (", change.base_worker, " in the base)");
  const std::string others =
      change.changed_workers == 1
          ? ""
          : absl::StrCat(", and so did ",
                         CountOf(change.changed_workers - 1, "other"));
  AddNote(v1::NOTE_CODE_UNEVEN_CHANGE, change.changed_workers,
          absl::StrFormat(
              "Worker %s%s changed more than the rest%s. Without "
              "communication, its traced steps went from %s to %s. These "
              "figures are averages over workers, which understate that. "
              "Compare it alone to see which ops changed.",
              change.new_worker, of_base, others, FormatMicros(change.base_us),
              FormatMicros(change.new_us)),
          notes);
}

}  // namespace stepscope
