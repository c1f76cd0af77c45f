#include "core/stats/stats_calculator.h"

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/id_map.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/stats/step_batch.h"

namespace stepscope {
namespace {

Sighting Shifted(Sighting seen, uint32_t shift) {
  return {seen.step + shift, seen.position};
}

// These two give a calculator's own ids for those of the one that it takes in.
struct SameIds {
  static OpId Op(OpId id) { return id; }
  static OpId NameGroup(OpId id) { return id; }
  static OpId TypeGroup(OpId id) { return id; }
  static OutputsId Outputs(OutputsId id) { return id; }
  static VariantId Variant(VariantId id) { return id; }
  static CallId Call(CallId id) { return id; }
};

struct MappedIds {
  OpId Op(OpId id) const { return mapping.ops[id]; }
  OpId NameGroup(OpId id) const { return mapping.name_groups[id]; }
  OpId TypeGroup(OpId id) const { return mapping.type_groups[id]; }
  OutputsId Outputs(OutputsId id) const {
    return id == kUnlistedOutputs ? id : mapping.outputs[id];
  }
  VariantId Variant(VariantId id) const { return mapping.variants[id]; }
  CallId Call(CallId id) const {
    return id == kNoCall ? id : mapping.calls[id];
  }

  const IdMapping& mapping;
};

}  // namespace

void StatsCalculator::Add(const StepKey& key, const StepRecord& record,
                          const Catalog& catalog) {
  StepBatch(*this, catalog).Add(key, record);
}

bool StatsCalculator::BreakTie(uint32_t step_a, uint32_t step_b) const {
  // Only steps of different runs can have equal keys.
  return std::tie(keys_[step_a], step_a) < std::tie(keys_[step_b], step_b);
}

void StatsCalculator::AddToSeries(uint32_t step, int64_t value,
                                  StepSeries& series) const {
  const SeenValue added{{step, 0}, value};
  series.stat.Add(value);
  if (IsFirst(added.seen, series.first.seen)) series.first = added;
  if (IsNewest(added.seen, series.newest.seen)) series.newest = added;
}

void StatsCalculator::Merge(const StatsCalculator& other) {
  MergeWith(other, SameIds());
}

void StatsCalculator::Merge(const StatsCalculator& other, const Catalog& theirs,
                            const IdMapping& mapping) {
  const MappedIds ids{mapping};
  MergeWith(other, ids);
  for (const auto& [id, count] : other.variant_counts_) {
    if (ids.Variant(id) != IdMapping::kNoVariant) continue;
    Variant variant = theirs.variant(id);
    variant.op = ids.Op(variant.op);
    variant.outputs = ids.Outputs(variant.outputs);
    variant.call = ids.Call(variant.call);
    CountUnlisted(variant, count);
  }
}

void StatsCalculator::CountUnlisted(const Variant& variant, uint64_t count) {
  Unlisted& unlisted = unlisted_[variant.op];
  unlisted.usage.Add(variant, count);
  unlisted.outputs.Add(variant.outputs, count);
  if (variant.call != kNoCall)
    unlisted_by_call_[variant.call].Add(variant, count);
}

template <typename Ids>
void StatsCalculator::MergeWith(const StatsCalculator& other, const Ids& ids) {
  const auto shift = static_cast<uint32_t>(keys_.size());
  keys_.insert(keys_.end(), other.keys_.begin(), other.keys_.end());
  summary_.Merge(other.summary_);
  anomalies_.Merge(other.anomalies_);
  ops_.Reserve(other.ops_.size());
  for (const auto& [id, op] : other.ops_) {
    OpStats& into = ops_[ids.Op(id)];
    MergeOp(op, ids.Outputs(op.first.outputs), shift, into);
    for (const VariantId variant : op.variants) {
      if (const VariantId own = ids.Variant(variant);
          own != IdMapping::kNoVariant)
        CountVariant(own, *other.variant_counts_.Find(variant), into);
    }
  }
  for (const auto& [id, unlisted] : other.unlisted_) {
    Unlisted& into = unlisted_[ids.Op(id)];
    into.usage.Merge(unlisted.usage);
    for (const auto [outputs, count] : unlisted.outputs)
      into.outputs.Add(ids.Outputs(outputs), count);
  }
  calls_.Reserve(other.calls_.size());
  for (const auto& [id, call] : other.calls_) {
    CallStats& into = calls_[ids.Call(id)];
    into.occurrences += call.occurrences;
    into.time_ps += call.time_ps;
    into.nested_ps += call.nested_ps;
    into.squares += call.squares;
  }
  for (const auto& [id, usage] : other.unlisted_by_call_)
    unlisted_by_call_[ids.Call(id)].Merge(usage);
  for (const auto& [id, allocator] : other.allocators_) {
    AllocatorStats& into = allocators_[ids.Op(id)];
    MergeSeries(allocator.peak_bytes, shift, into.peak_bytes);
    into.peak_by_step_number.Merge(allocator.peak_by_step_number);
  }
  for (const auto& [id, squares] : other.name_squares_)
    name_squares_[ids.NameGroup(id)] += squares;
  for (const auto& [id, squares] : other.type_squares_)
    type_squares_[ids.TypeGroup(id)] += squares;
  MergeSeries(other.report_time_ps_, shift, report_time_ps_);
  MergeSeries(other.report_memory_bytes_, shift, report_memory_bytes_);
  DropUnusedKeys();
}

void StatsCalculator::MergeOp(const OpStats& from, OutputsId first_outputs,
                              uint32_t shift, OpStats& into) const {
  into.time_ps.Merge(from.time_ps);

  into.start_ps += from.start_ps;
  into.nested_ps += from.nested_ps;
  into.unplaced += from.unplaced;
  if (const Sighting seen = Shifted(from.first.seen, shift);
      IsFirst(seen, into.first.seen)) {
    into.first = from.first;
    into.first.seen = seen;
    into.first.outputs = first_outputs;
  }
  if (const Sighting seen = Shifted(from.newest_allocated_bytes.seen, shift);
      IsNewest(seen, into.newest_allocated_bytes.seen)) {
    into.newest_allocated_bytes = {seen, from.newest_allocated_bytes.value};
  }
}

void StatsCalculator::MergeSeries(const StepSeries& from, uint32_t shift,
                                  StepSeries& into) const {
  if (from.stat.empty()) return;
  into.stat.Merge(from.stat);
  const SeenValue first{Shifted(from.first.seen, shift), from.first.value};
  const SeenValue newest{Shifted(from.newest.seen, shift), from.newest.value};
  if (IsFirst(first.seen, into.first.seen)) into.first = first;
  if (IsNewest(newest.seen, into.newest.seen)) into.newest = newest;
}

Usage StatsCalculator::UsageOf(OpId op, const Catalog& catalog) const {
  const Unlisted* unlisted = unlisted_.Find(op);
  Usage usage = unlisted != nullptr ? unlisted->usage : Usage{};
  usage.flops_by_precision = {};  // As it would be once stored.
  for (const VariantId variant : ops_.Find(op)->variants) {
    const uint64_t count = *variant_counts_.Find(variant);
    usage.Add(catalog.variant(variant), count);
  }
  return usage;
}

IdMap<Usage> StatsCalculator::UsageByCall(const Catalog& catalog) const {
  IdMap<Usage> usages = unlisted_by_call_;
  for (auto& [id, usage] : usages) usage.flops_by_precision = {};
  for (const auto& [id, count] : variant_counts_) {
    const Variant& variant = catalog.variant(id);
    const Footprint& used = variant.footprint;
    if (variant.call != kNoCall && (used.memory || used.cost))
      usages[variant.call].Add(variant, count);
  }
  return usages;
}

Usage StatsCalculator::UsageWithoutCall(OpId op, const Catalog& catalog) const {
  Usage usage;
  for (const VariantId id : ops_.Find(op)->variants) {
    const Variant& variant = catalog.variant(id);
    if (variant.call == kNoCall) usage.Add(variant, *variant_counts_.Find(id));
  }
  return usage;
}

SmallCounts StatsCalculator::OutputsOf(OpId op, const Catalog& catalog) const {
  const Unlisted* unlisted = unlisted_.Find(op);
  SmallCounts outputs = unlisted != nullptr ? unlisted->outputs : SmallCounts{};
  for (const VariantId variant : ops_.Find(op)->variants) {
    const uint64_t count = *variant_counts_.Find(variant);
    outputs.Add(catalog.variant(variant).outputs, count);
  }
  return outputs;
}

Uint192 StatsCalculator::NameGroupSquares(OpId name_group) const {
  const Uint192* squares = name_squares_.Find(name_group);
  return squares != nullptr ? *squares : 0;
}

Uint192 StatsCalculator::TypeGroupSquares(OpId type_group) const {
  const Uint192* squares = type_squares_.Find(type_group);
  return squares != nullptr ? *squares : 0;
}

size_t StatsCalculator::memory_bytes() const {
  // With each map's index, and its room to grow.
  constexpr size_t kSlackBytes = 24;
  const auto bytes_of = []<typename T>(const IdMap<T>& map) {
    return map.size() * (sizeof(typename IdMap<T>::Entry) + kSlackBytes);
  };
  size_t bytes = sizeof(*this) + bytes_of(ops_) + bytes_of(variant_counts_) +
                 bytes_of(unlisted_) + bytes_of(calls_) +
                 bytes_of(unlisted_by_call_) + bytes_of(allocators_) +
                 bytes_of(name_squares_) + bytes_of(type_squares_);
  for (const auto& [id, op] : ops_) {
    bytes += op.time_ps.sketch().memory_bytes();
  }
  return bytes;
}

std::vector<uint32_t> StatsCalculator::UsedKeys() const {
  std::vector<uint32_t> indexes(keys_.size(), Sighting::kNever);
  ForEachSighting(*this, [&](Sighting seen) { indexes[seen.step] = 0; });
  uint32_t next = 0;
  for (uint32_t& index : indexes) {
    if (index != Sighting::kNever) index = next++;
  }
  return indexes;
}

void StatsCalculator::DropUnusedKeys() {
  // Rarely enough that the walk over all ops costs little for each step.
  if (keys_.size() < 2 * keys_after_drop_ + 64 + ops_.size() / 16) return;
  const std::vector<uint32_t> indexes = UsedKeys();
  ForEachSighting(*this,
                  [&](Sighting& seen) { seen.step = indexes[seen.step]; });
  std::vector<StepKey> used;
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (indexes[i] != Sighting::kNever) used.push_back(std::move(keys_[i]));
  }
  keys_ = std::move(used);
  keys_after_drop_ = keys_.size();
}

}  // namespace stepscope
