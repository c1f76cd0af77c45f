#include "core/analysis/op_changes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/analysis/student.h"
#include "core/base/wide_int.h"
#include "core/model/anomalies.h"
#include "core/views/conversions.h"
#include "core/views/parts.h"
#include "core/views/rows.h"

namespace stepscope {
namespace {

using Entry = OpChanges::Entry;
using Key = std::tuple<Side, std::string_view, std::string_view>;

constexpr double kFalseDiscoveryRate = 0.05;
// What ranking takes off a change, so that a large and noisy op does not come
// before a small one that really changed.
constexpr double kDiscountedErrors = 2;

// Ops whose summed self time in each step the calculator knows the squares of.
struct Group {
  Int128 self_ps = 0;
  Uint192 squares = 0;
  double calls = 0;
  double call_squares = 0;  // Of single calls' times, in square picoseconds.
};

bool WorkersRunDifferentOps(const Evidence& evidence) {
  std::optional<uint64_t> seen;
  for (const WorkerSteps& worker : evidence.workers) {
    if (worker.summary.traced_steps() == 0) continue;
    if (seen && *seen != worker.summary.op_set_hash) return true;
    seen = worker.summary.op_set_hash;
  }
  return false;
}

// The variance between steps without the zeros of workers that never run the
// group. It takes a step's calls to vary together, the worst case.
double VarianceGivenCalls(const Group& group, double variance,
                          const Evidence& evidence) {
  const auto steps = static_cast<double>(evidence.op_summary().traced_steps());
  const auto sum_ps = static_cast<double>(group.self_ps);
  if (sum_ps <= 0 || group.call_squares <= 0) return variance;
  const double mean_square = variance + std::pow(sum_ps / steps, 2);
  // An op that even one worker runs only now and then has too few samples.
  const double running_steps = sum_ps * sum_ps / (mean_square * steps);
  if (2 * running_steps < static_cast<double>(evidence.op_samples()))
    return variance;
  const double steady_share =
      sum_ps * sum_ps / (group.calls * group.call_squares);
  return std::clamp(mean_square * (1 - steady_share), 0.0, variance);
}

// Narrows the variances of an op that only some workers run. What a different
// number of calls explains still counts as an error, since that may be chance.
void DiscountIdleWorkers(Entry& entry) {
  if (!entry.base.runs() || !entry.other.runs()) return;
  const double calls_change =
      std::log(entry.other.occurrences / entry.base.occurrences);
  for (OpChanges::Figures* side : {&entry.base, &entry.other}) {
    if (!side->variance_given_calls) continue;
    Mean& mean = side->self_time;
    mean.variance =
        std::min(mean.variance, *side->variance_given_calls +
                                    std::pow(calls_change * mean.value, 2) *
                                        static_cast<double>(mean.samples));
  }
}

// Ops are summed over workers, so a change on one of them moves the variance in
// step with its size, and could never stand out. An op whose variance moved
// that much is therefore not cleared.
void DoubtIfUneven(const UnevenChange& uneven, Entry& entry) {
  constexpr double kLargeShareOfExcess = 0.25;
  if (entry.verdict != v1::VERDICT_WITHIN_NOISE ||
      entry.change_us() * (uneven.new_us - uneven.base_us) <= 0)
    return;
  const auto [least, most] = std::minmax(entry.base.self_time.variance,
                                         entry.other.self_time.variance);
  // If one of n workers parts from the rest by x, the mean moves by x/n, and
  // the variance by the square of that times n - 1.
  const auto workers = static_cast<double>(uneven.traced_workers);
  const double implied_us = std::sqrt((most - least) / (workers - 1));
  if (most <= 2 * least &&
      implied_us * workers < kLargeShareOfExcess * uneven.excess_us)
    return;
  entry.verdict = v1::VERDICT_UNSPECIFIED;
  entry.credible_us = std::min(implied_us, std::abs(entry.change_us()));
}

// Gathers the entries of both sides.
class Joiner {
 public:
  Joiner(RowLabeller& labeller, bool lists_functions,
         std::vector<Entry>& entries)
      : labeller_(labeller),
        lists_functions_(lists_functions),
        by_type_(labeller.group_by() == v1::GROUP_BY_TYPE),
        entries_(entries) {}

  void Add(const Evidence& evidence, const Evidence& opposite,
           OpChanges::Figures Entry::* side) {
    const std::optional<absl::flat_hash_set<Key>> comparable =
        KeysIfIncomplete(opposite.aggregate);
    const Aggregate& aggregate = evidence.aggregate;
    const uint64_t steps = labeller_.StepsOf(aggregate);
    const bool mixed_roles = WorkersRunDifferentOps(evidence);
    const Parts parts(aggregate, labeller_.split());
    // By entry, and by a call or else a group of ops.
    absl::flat_hash_map<std::tuple<size_t, CallId, OpId>, Group> groups;
    groups.reserve(parts.all().size());
    for (const Part& part : parts.all()) {
      const Op& op = aggregate.catalog.op(part.op);
      std::optional<Key> key = KeyOf(aggregate, part);
      if (!key) continue;
      // The opposite side may well have run it, as part of its kOtherOps.
      if (comparable && !comparable->contains(*key)) key = OtherKey(op);
      const size_t index = IndexOf(*key, op);
      OpChanges::Figures& figures = entries_[index].*side;
      figures.occurrences += *Ratio(part.occurrences, steps);
      if (const Usage usage = parts.UsageOf(part);
          TracksMemory(usage, aggregate.stats)) {
        figures.allocated_bytes = figures.allocated_bytes.value_or(0) +
                                  *Ratio(usage.allocated_bytes, steps);
      }

      // Ops that only the graph types share a type group with all others.
      const bool whole_type =
          by_type_ && !op.type.empty() && labeller_.picks_all();
      const OpId group_id = whole_type ? aggregate.catalog.type_group(part.op)
                                       : aggregate.catalog.name_group(part.op);
      Group& group = groups[{index, part.call, group_id}];
      group.self_ps += part.self_ps;
      const auto calls = static_cast<double>(part.occurrences);
      group.calls += calls;
      if (mixed_roles && part.is_whole()) {
        const Stat& call_ps = part.stats->time_ps.stat();
        group.call_squares +=
            calls * (call_ps.variance() + std::pow(call_ps.mean(), 2));
      }
      group.squares = whole_type ? aggregate.stats.TypeGroupSquares(group_id)
                                 : SquaresOf(aggregate, part);
    }

    // An entry of several groups takes them to vary together, the worst case.
    std::vector<Int128> self_ps(entries_.size());
    std::vector<double> stddev_us(entries_.size());
    std::vector<double> given_calls_us(entries_.size());
    for (const auto& [key, group] : groups) {
      self_ps[std::get<0>(key)] += group.self_ps;
      const double variance = Variance(steps, group.self_ps, group.squares);
      stddev_us[std::get<0>(key)] += PsToUs(std::sqrt(variance));
      given_calls_us[std::get<0>(key)] +=
          PsToUs(std::sqrt(VarianceGivenCalls(group, variance, evidence)));
    }
    for (size_t i = 0; i < entries_.size(); ++i) {
      Mean& mean = (entries_[i].*side).self_time;
      mean.value = PsToUs(*Ratio(self_ps[i], steps));
      mean.variance = stddev_us[i] * stddev_us[i];
      if (mixed_roles) {
        (entries_[i].*side).variance_given_calls =
            given_calls_us[i] * given_calls_us[i];
      }
    }
  }

 private:
  static Key OtherKey(const Op& op) { return {op.side, kOtherOps, kOtherOps}; }

  std::optional<Key> KeyOf(const Aggregate& aggregate, const Part& part) {
    const std::optional<RowLabel> label = labeller_.Of(aggregate, part);
    if (!label) return std::nullopt;
    const Op& op = aggregate.catalog.op(part.op);
    // Without frames, a function's time is its layer's, or else idle.
    if (op.type == kPythonType && !lists_functions_ &&
        (labeller_.group_by() != v1::GROUP_BY_NAME_SCOPE ||
         Locate(aggregate, part).scope.empty()))
      return std::nullopt;
    if (by_type_) return Key(op.side, label->name, TypeOf(op, aggregate.graph));
    return !labeller_.makes_groups() && op.name == kOtherOps
               ? OtherKey(op)
               : Key(op.side, label->name, label->type);
  }

  // Those of a side's entries, if some of its ops have none of their own.
  std::optional<absl::flat_hash_set<Key>> KeysIfIncomplete(
      const Aggregate& aggregate) {
    if (labeller_.makes_groups() && !by_type_) return std::nullopt;
    if (std::ranges::none_of(aggregate.stats.ops(), [&](const auto& stats) {
          const Op& op = aggregate.catalog.op(stats.first);
          return InTables(op.shown_in) &&
                 (by_type_ ? op.type : op.name) == kOtherOps;
        }))
      return std::nullopt;
    absl::flat_hash_set<Key> keys;
    const Parts parts(aggregate, labeller_.split());
    for (const Part& part : parts.all()) {
      if (const std::optional<Key> key = KeyOf(aggregate, part))
        keys.insert(*key);
    }
    return keys;
  }

  size_t IndexOf(const Key& key, const Op& op) {
    const auto& [side, name, type] = key;
    const auto [found, added] = indexes_.try_emplace(key, entries_.size());
    if (added)
      entries_.push_back(
          {.side = side, .name = name, .type = type, .kind = op.kind});
    Entry& entry = entries_[found->second];
    if (entry.kind != op.kind) entry.kind.reset();
    return found->second;
  }

  RowLabeller& labeller_;
  const bool lists_functions_;
  bool by_type_;
  std::vector<Entry>& entries_;
  absl::flat_hash_map<Key, size_t> indexes_;
};

// Benjamini and Hochberg: the greatest p-value that counts as a discovery, or
// -1 if none does.
double DiscoveryCutoff(std::vector<double> p_values) {
  std::ranges::sort(p_values);
  for (size_t count = p_values.size(); count > 0; --count) {
    if (p_values[count - 1] <=
        kFalseDiscoveryRate * *Ratio(count, p_values.size()))
      return p_values[count - 1];
  }
  return -1;
}

}  // namespace

bool FramesDiffer(const Aggregate& a, const Aggregate& b) {
  const auto has_frames = [](const Aggregate& aggregate) {
    return std::ranges::any_of(aggregate.stats.ops(), [&](const auto& stats) {
      return aggregate.catalog.op(stats.first).type == kPythonType;
    });
  };
  return has_frames(a) != has_frames(b);
}

bool CanCompareFunctions(const Aggregate& a, const Aggregate& b) {
  return std::ranges::all_of(std::array{&a, &b}, [](const Aggregate* side) {
    return side->stats.anomalies()[Anomaly::kPythonFrames] >=
           side->stats.summary().traced_steps();
  });
}

OpChanges::OpChanges(const Evidence& base, const Evidence& other,
                     RowLabeller labeller)
    : labeller_(std::move(labeller)), uneven_(FindUnevenChange(base, other)) {
  const Mean base_step = Mean::OfOpSteps(base);
  const Mean other_step = Mean::OfOpSteps(other);
  traced_step_time_ = TimeChangeOf(base_step, other_step);

  Joiner joiner(labeller_,
                labeller_.group_by() == v1::GROUP_BY_SOURCE ||
                    CanCompareFunctions(base.aggregate, other.aggregate),
                entries_);
  joiner.Add(base, other, &Entry::base);
  joiner.Add(other, base, &Entry::other);
  const auto samples_of = [&](const Evidence& side, const Mean& step) {
    const uint64_t all = side.op_summary().traced_steps();
    return (step.samples * labeller_.StepsOf(side.aggregate) + all - 1) / all;
  };
  const uint64_t base_samples = samples_of(base, base_step);
  const uint64_t other_samples = samples_of(other, other_step);
  for (Entry& entry : entries_) {
    entry.base.self_time.samples = base_samples;
    entry.other.self_time.samples = other_samples;
    DiscountIdleWorkers(entry);
  }
  Judge();
  std::ranges::sort(entries_, {}, [](const Entry& entry) {
    return std::tuple(-entry.credible_us, -std::abs(entry.change_us()),
                      -entry.other.self_time.value, entry.name, entry.type,
                      entry.side);
  });
}

void OpChanges::Judge() {
  std::vector<Entry*> tested;
  std::vector<double> p_values;
  for (Entry& entry : entries_) {
    const double size_us = std::abs(entry.change_us());
    entry.credible_us = size_us;
    if (!entry.base.runs() || !entry.other.runs()) {
      entry.verdict =
          entry.other.runs() ? v1::VERDICT_ADDED : v1::VERDICT_REMOVED;
    } else if (const auto doubt = Uncertainty::OfDifference(
                   entry.base.self_time, entry.other.self_time)) {
      entry.credible_us =
          std::max(0.0, size_us - kDiscountedErrors * doubt->standard_error);
      tested.push_back(&entry);
      p_values.push_back(2 * StudentTail(size_us / doubt->standard_error,
                                         doubt->degrees_of_freedom));
    }
  }
  const double cutoff = DiscoveryCutoff(p_values);
  for (size_t i = 0; i < tested.size(); ++i) {
    tested[i]->verdict = p_values[i] > cutoff         ? v1::VERDICT_WITHIN_NOISE
                         : tested[i]->change_us() > 0 ? v1::VERDICT_INCREASED
                                                      : v1::VERDICT_DECREASED;
    if (uneven_) DoubtIfUneven(*uneven_, *tested[i]);
  }
}

void OpChanges::Fill(const Entry& entry, size_t rank, v1::OpChange& out) const {
  out.set_rank(rank);
  out.set_side(ToProto(entry.side));
  out.set_name(entry.name);
  out.set_type(entry.type);
  if (entry.kind) out.set_kind(ToProto(*entry.kind));
  *out.mutable_self_time() =
      TimeChangeOf(entry.base.self_time, entry.other.self_time);
  out.mutable_self_time()->set_verdict(entry.verdict);
  if (const auto part = Ratio(entry.change_us(), traced_step_time_.base_us()))
    out.set_step_fraction(*part);
  if (traced_step_time_.verdict() == v1::VERDICT_INCREASED ||
      traced_step_time_.verdict() == v1::VERDICT_DECREASED) {
    out.set_share_of_change(entry.change_us() / traced_step_time_.change_us());
  }
  out.set_base_occurrences_per_step(entry.base.occurrences);
  out.set_new_occurrences_per_step(entry.other.occurrences);
  if (entry.base.allocated_bytes)
    out.set_base_allocated_bytes_per_step(*entry.base.allocated_bytes);
  if (entry.other.allocated_bytes)
    out.set_new_allocated_bytes_per_step(*entry.other.allocated_bytes);
}

}  // namespace stepscope
