// StatsCalculator: what some steps of a run add up to.
//
// It holds only mergeable things, so workers, time windows, replicas and
// restarts all reduce to Merge, in any order and grouping. Ratios, ranks and
// percentiles are derived last, in a view. Its ids are those of one Catalog.
// Not thread-safe.
#ifndef STEPSCOPE_CORE_STATS_STATS_CALCULATOR_H_
#define STEPSCOPE_CORE_STATS_STATS_CALCULATOR_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/base/id_map.h"
#include "core/base/wide_int.h"
#include "core/model/anomalies.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/stats/distribution.h"
#include "core/stats/small_counts.h"
#include "core/stats/stat.h"
#include "core/stats/step_summary.h"
#include "core/stats/usage.h"

namespace stepscope {

// Where in a calculator's steps something was seen. Compare two with
// StatsCalculator::Before.
struct Sighting {
  static constexpr uint32_t kNever = UINT32_MAX;

  uint32_t step = kNever;  // In the calculator's table of keys.
  uint32_t position = 0;   // Among that step's events.
};

// A value, and where it was seen.
struct SeenValue {
  Sighting seen;
  int64_t value = 0;
};

// All executions of one op. There is at least one.
struct OpStats {
  struct First {
    Sighting seen;
    // From 1, among the step's events that the report counts.
    uint32_t report_order = 0;
    OutputsId outputs = kUnlistedOutputs;
    int64_t duration_ps = 0;
  };

  uint64_t occurrences() const { return time_ps.stat().count(); }
  Int128 self_time_ps() const { return time_ps.stat().sum() - nested_ps; }

  Distribution time_ps;  // Of one execution, children included.
  SeenValue newest_allocated_bytes;
  First first;
  // Summed over all executions but the `unplaced`.
  Int128 start_ps = 0;
  Int128 nested_ps = 0;
  uint64_t unplaced = 0;
  // The listed ways in which it ran. The calculator only counts them: memory,
  // cost and shapes follow when a query asks, see StatsCalculator::UsageOf.
  absl::InlinedVector<VariantId, 4> variants;
};

// The executions of one call: some or all of its op's. There is at least one.
struct CallStats {
  uint64_t occurrences = 0;
  Int128 time_ps = 0;  // Children included.
  Int128 nested_ps = 0;
  // The sum over steps of the square of its self time in the step.
  Uint192 squares = 0;
};

// A value that each step has once.
struct StepSeries {
  Stat stat;
  SeenValue first;
  SeenValue newest;
};

struct AllocatorStats {
  StepSeries peak_bytes;
  Trend peak_by_step_number;
};

class StatsCalculator {
 public:
  // Adds a traced step, whose ids are those of `catalog`. For many, a StepBatch
  // is several times as fast.
  void Add(const StepKey& key, const StepRecord& record,
           const Catalog& catalog);
  void Add(const Timing& timing) { summary_.Add(timing); }

  // Adds the steps of `other`, which has the same catalog and no step in
  // common.
  void Merge(const StatsCalculator& other);
  // The same for one whose catalog is `theirs`, which `mapping` leads from.
  void Merge(const StatsCalculator& other, const Catalog& theirs,
             const IdMapping& mapping);

  const StepSummary& summary() const { return summary_; }
  const Anomalies& anomalies() const { return anomalies_; }
  // Pairs of OpId and figures, in no particular order.
  const IdMap<OpStats>& ops() const { return ops_; }
  const IdMap<CallStats>& calls() const { return calls_; }  // By CallId.
  const IdMap<AllocatorStats>& allocators() const { return allocators_; }
  // Each step's summed time and memory over the events that the report counts.
  const StepSeries& report_time_ps() const { return report_time_ps_; }
  const StepSeries& report_memory_bytes() const { return report_memory_bytes_; }

  // `op` is one of ops().
  Usage UsageOf(OpId op, const Catalog& catalog) const;
  // The same for each call, if any of its executions used something.
  IdMap<Usage> UsageByCall(const Catalog& catalog) const;
  // That of the op's listed executions that have no call.
  Usage UsageWithoutCall(OpId op, const Catalog& catalog) const;
  // Its executions by OutputsId, kUnlistedOutputs included. Ids belong to one
  // op: equal shapes of two ops have two ids.
  SmallCounts OutputsOf(OpId op, const Catalog& catalog) const;

  // The sum over steps of the square of a group's self time in the step, for
  // the variance between steps. A step that lacks the group counts as 0.
  Uint192 NameGroupSquares(OpId name_group) const;
  Uint192 TypeGroupSquares(OpId type_group) const;

  // Both must be sightings of this calculator, and not kNever.
  bool Before(Sighting a, Sighting b) const {
    if (a.step == b.step) return a.position < b.position;
    const int64_t a_us = keys_[a.step].time_us;
    const int64_t b_us = keys_[b.step].time_us;
    return a_us != b_us ? a_us < b_us : BreakTie(a.step, b.step);
  }

  size_t memory_bytes() const;

  std::string Encode(const Catalog& catalog) const;
  static absl::StatusOr<StatsCalculator> Decode(std::string_view block,
                                                const Catalog& catalog);

 private:
  friend class StepBatch;

  // The executions whose variants the catalog does not list.
  struct Unlisted {
    Usage usage;
    SmallCounts outputs;
  };

  bool BreakTie(uint32_t step_a, uint32_t step_b) const;
  bool IsFirst(Sighting candidate, Sighting held) const {
    return held.step == Sighting::kNever || Before(candidate, held);
  }
  bool IsNewest(Sighting candidate, Sighting held) const {
    return held.step == Sighting::kNever || Before(held, candidate);
  }

  void CountVariant(VariantId variant, uint64_t count, OpStats& op) {
    uint64_t& held = variant_counts_[variant];
    if (held == 0) op.variants.push_back(variant);
    held += count;
  }
  // `variant` has this calculator's ids.
  void CountUnlisted(const Variant& variant, uint64_t count);
  // The end of the stored form: the calls, and the variants that have one.
  void WriteCalls(const Catalog& catalog, ByteWriter& writer) const;
  void ReadCalls(const Catalog& catalog, ByteReader& reader);
  void AddToSeries(uint32_t step, int64_t value, StepSeries& series) const;
  template <typename Ids>
  void MergeWith(const StatsCalculator& other, const Ids& ids);
  // `shift` is where the keys of the other calculator start in keys_.
  void MergeOp(const OpStats& from, OutputsId first_outputs, uint32_t shift,
               OpStats& into) const;
  void MergeSeries(const StepSeries& from, uint32_t shift,
                   StepSeries& into) const;
  void DropUnusedKeys();

  // Calls `visit` with each sighting of `self` that has a step.
  template <typename Self, typename Visit>
  static void ForEachSighting(Self& self, Visit visit) {
    const auto visit_series = [&](auto& series) {
      if (series.stat.empty()) return;
      visit(series.first.seen);
      visit(series.newest.seen);
    };
    for (auto& [id, op] : self.ops_) {
      visit(op.first.seen);
      visit(op.newest_allocated_bytes.seen);
    }
    for (auto& [id, allocator] : self.allocators_)
      visit_series(allocator.peak_bytes);
    visit_series(self.report_time_ps_);
    visit_series(self.report_memory_bytes_);
  }
  // For each key, its index among those in use, or kNever.
  std::vector<uint32_t> UsedKeys() const;

  StepSummary summary_;
  Anomalies anomalies_;
  IdMap<OpStats> ops_;
  IdMap<uint64_t> variant_counts_;
  IdMap<Unlisted> unlisted_;
  IdMap<CallStats> calls_;
  IdMap<Usage> unlisted_by_call_;  // What `unlisted_` has of them.
  IdMap<AllocatorStats> allocators_;
  IdMap<Uint192> name_squares_;
  IdMap<Uint192> type_squares_;
  StepSeries report_time_ps_;
  StepSeries report_memory_bytes_;

  // Thousands of ops were first and last seen in the same few steps, so they
  // share the keys. Unused ones are dropped now and then.
  std::vector<StepKey> keys_;
  size_t keys_after_drop_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_STATS_CALCULATOR_H_
