#include "core/stats/step_batch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/base/prefetch.h"
#include "core/base/id_map.h"
#include "core/base/prefetch.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

// Column 0 is for a sample whose variant has no column, and group 0 for ops
// that are in no table.
constexpr uint32_t kSpare = 0;

// More would fit in no cache, and take as much memory as the calculator.
constexpr size_t kMaxColumns = 1 << 15;

int64_t Saturate(Int128 value) {
  return static_cast<int64_t>(std::clamp<Int128>(value, INT64_MIN, INT64_MAX));
}

}  // namespace

StepBatch::~StepBatch() {
  if (columns_.empty()) return;
  if (calculator_.ops_.size() == 0) calculator_.ops_.Reserve(columns_.size());
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    if (column.size > 0)
      Flush(column, catalog_.variant(column.variant), durations_ps_[i].data());
  }
  for (const auto& [op, group] : name_groups_)
    calculator_.name_squares_[op] += group_squares_[group];
  for (const auto& [op, group] : type_groups_)
    calculator_.type_squares_[op] += group_squares_[group];
  for (const auto& [call, group] : call_groups_)
    calculator_.calls_[call].squares += group_squares_[group];
  calculator_.DropUnusedKeys();
}

void StepBatch::Add(const StepKey& key, const StepRecord& record) {
  if (columns_.empty()) {
    const size_t expected =
        std::min<size_t>(2 * record.samples.size(), catalog_.variant_count()) +
        1;
    columns_.reserve(std::min(expected, kMaxColumns));
    durations_ps_.reserve(std::min(expected, kMaxColumns));
    if (expected > kMaxColumns && calculator_.ops_.size() == 0) {
      calculator_.ops_.Reserve(std::min<size_t>(expected, catalog_.op_count()));
    }
    column_indexes_.resize(catalog_.variant_count());
    columns_.resize(1);
    durations_ps_.resize(1);
    group_step_ps_.resize(1);
    group_squares_.resize(1);
  }
  const auto step = static_cast<uint32_t>(calculator_.keys_.size());
  calculator_.keys_.push_back(key);
  calculator_.summary_.Add(key.time_us, record.figures);
  calculator_.anomalies_.Merge(record.anomalies);
  for (const auto [id, bytes] : record.allocator_peaks) {
    AllocatorStats& allocator = calculator_.allocators_[id];
    calculator_.AddToSeries(step, bytes, allocator.peak_bytes);
    if (key.number) allocator.peak_by_step_number.Add(*key.number, bytes);
  }
  AddSamples(step, record);
}

// The order of a step's ops is too irregular for the processor to foresee.
inline void StepBatch::PrefetchColumns(std::span<const Sample> samples,
                                       size_t position) const {
  constexpr size_t kAhead = 6;
  if (position + 2 * kAhead >= samples.size()) return;
  const auto column_at = [&](size_t ahead) {
    const uint32_t variant = samples[position + ahead].variant;
    return variant < column_indexes_.size() ? column_indexes_[variant] : kSpare;
  };
  absl::PrefetchToLocalCache(&columns_[column_at(2 * kAhead)]);
  const uint32_t nearer = column_at(kAhead);
  absl::PrefetchToLocalCache(&durations_ps_[nearer][columns_[nearer].size]);
}

void StepBatch::AddNesting(const Sample& sample, const Variant& variant) {
  OpStats& op = calculator_.ops_[variant.op];
  op.unplaced += sample.start_ps == kUnplaced ? 1 : 0;
  op.nested_ps += sample.nested_ps;
  if (variant.call != kNoCall)
    calculator_.calls_[variant.call].nested_ps += sample.nested_ps;
}

void StepBatch::AddSamples(uint32_t step, const StepRecord& record) {
  step_groups_.resize(3 * record.samples.size());
  uint32_t* touched = step_groups_.data();
  const auto add_to_group = [&](uint32_t group, uint64_t self_ps) {
    uint64_t& step_ps = group_step_ps_[group];
    *touched++ = group;
    step_ps = std::min<uint64_t>(step_ps + self_ps, INT64_MAX);
  };

  Sighting seen{step, 0};
  uint32_t report_order = 0;
  Int128 report_ps = 0;
  Int128 report_bytes = 0;
  for (const Sample& sample : record.samples) {
    PrefetchColumns(record.samples, seen.position);
    const bool listed = (sample.variant & StepRecord::kUnlistedBit) == 0;
    uint32_t index = listed ? column_indexes_[sample.variant] : kSpare;
    if (index == kSpare) [[unlikely]] {
      index = OpenColumn(sample, record);
    }
    Column& column = columns_[index];
    const int64_t own_ps = sample.duration_ps - sample.nested_ps;
    if (column.in_report) {
      ++report_order;
      report_ps += own_ps;
      report_bytes += column.allocated_bytes;
    }
    const auto self_ps = static_cast<uint64_t>(own_ps);
    add_to_group(column.name_group, self_ps);
    add_to_group(column.type_group, self_ps);
    if (column.call_group != kSpare) add_to_group(column.call_group, self_ps);

    durations_ps_[index][column.size++] = sample.duration_ps;
    if (calculator_.IsFirst(seen, column.first)) [[unlikely]] {
      column.first = seen;
      column.first_duration_ps = sample.duration_ps;
      column.first_report_order = report_order;
    }
    if (calculator_.IsNewest(seen, column.newest)) column.newest = seen;
    if (sample.start_ps != kUnplaced) column.start_ps += sample.start_ps;
    if (sample.start_ps == kUnplaced || sample.nested_ps != 0) [[unlikely]] {
      AddNesting(sample, record.VariantOf(sample, catalog_));
    }
    if (column.size == kColumnSize || index == kSpare) [[unlikely]] {
      Flush(column, record.VariantOf(sample, catalog_),
            durations_ps_[index].data());
    }
    ++seen.position;
  }

  const auto close = [&](size_t group) {
    group_squares_[group] +=
        Square(static_cast<int64_t>(std::exchange(group_step_ps_[group], 0)));
  };
  // Most steps have most groups, and then a sweep is quicker.
  const std::span groups(step_groups_.data(), touched);
  if (group_step_ps_.size() <= groups.size()) {
    for (size_t group = 0; group < group_step_ps_.size(); ++group) close(group);
  } else {
    for (const uint32_t group : groups) close(group);
  }
  calculator_.AddToSeries(step, Saturate(report_ps),
                          calculator_.report_time_ps_);
  calculator_.AddToSeries(step, Saturate(report_bytes),
                          calculator_.report_memory_bytes_);
}

uint32_t StepBatch::OpenColumn(const Sample& sample, const StepRecord& record) {
  const Variant& variant = record.VariantOf(sample, catalog_);
  const bool in_tables = InTables(variant.shown_in);
  const Column column{
      .in_report = InReport(variant.shown_in),
      .name_group =
          in_tables ? GroupOf(variant.name_group, name_groups_) : kSpare,
      .type_group =
          in_tables ? GroupOf(variant.type_group, type_groups_) : kSpare,
      .call_group = variant.call != kNoCall
                        ? GroupOf(variant.call, call_groups_)
                        : kSpare,
      .allocated_bytes =
          variant.footprint.memory.value_or(MemoryUse()).allocated_bytes,
      .variant = sample.variant};
  if ((sample.variant & StepRecord::kUnlistedBit) != 0 ||
      columns_.size() == kMaxColumns) {
    columns_[kSpare] = column;
    return kSpare;
  }
  columns_.push_back(column);
  durations_ps_.emplace_back();
  return column_indexes_[sample.variant] =
             static_cast<uint32_t>(columns_.size() - 1);
}

uint32_t StepBatch::GroupOf(uint32_t id, IdMap<uint32_t>& indexes) {
  uint32_t& index = indexes[id];
  if (index == kSpare) {
    index = static_cast<uint32_t>(group_step_ps_.size());
    group_step_ps_.emplace_back();
    group_squares_.emplace_back();
  }
  return index;
}

void StepBatch::Flush(Column& column, const Variant& variant,
                      const int64_t* durations_ps) {
  OpStats& op = calculator_.ops_[variant.op];
  const QuantileSketch& sketch = op.time_ps.sketch();
  PrefetchBytes(sketch.memory(),
                std::min(sketch.memory_bytes(), column.size * kLineBytes));
  op.time_ps.Add(std::span(durations_ps, column.size));
  op.start_ps += std::exchange(column.start_ps, 0);
  if (calculator_.IsFirst(column.first, op.first.seen)) {
    op.first = {column.first, column.first_report_order, variant.outputs,
                column.first_duration_ps};
  }
  if (calculator_.IsNewest(column.newest, op.newest_allocated_bytes.seen)) {
    op.newest_allocated_bytes = {column.newest, column.allocated_bytes};
  }
  if ((column.variant & StepRecord::kUnlistedBit) == 0) {
    calculator_.CountVariant(column.variant, column.size, op);
  } else {
    calculator_.CountUnlisted(variant, column.size);
  }
  if (variant.call != kNoCall) {
    CallStats& call = calculator_.calls_[variant.call];
    call.occurrences += column.size;
    for (const int64_t time_ps : std::span(durations_ps, column.size))
      call.time_ps += time_ps;
  }
  column.size = 0;
}

}  // namespace stepscope
