// StatsCalculator's stored form, in the notation of docs/storage.md. See
// step_summary.cc for a summary, a stat and a distribution, and call_codec.cc
// for `calls`, which a calculator without calls lacks.
//
//   calculator = summary anomalies [key] report_time:series
//                report_memory:series ops:{op_stats}
//                unlisted:{usage outputs:counts} allocators:{peak:series trend}
//                name_squares:{r} type_squares:{r} calls
//   op_stats   = time:distribution newest_allocated:seen first:sighting
//                report_order:i outputs_id first_duration:r
//                [variant:u count:u] summed_start:r nested:r unplaced:u
//   key        = time:i number:i? worker:text sequence:u serial:u
//   sighting   = key_index:u position:u
//   seen       = sighting value:r
//   series     = stat first:seen newest:seen      ends after an empty stat
//   usage      = tracked:u allocated:r peak:i temporary:i persistent:i costed:u
//                flops:r bytes_accessed:r outputs:histogram transfers:histogram
//   histogram  = count:u total:r min:i max:i counts     ends after a count of 0
//   counts     = [value:u count:u]      the bucket plus 1, or an outputs_id
//   trend      = count:u x:r y:r xx:r xy:r
//
// An op lists only its variants without a call, and its `report_order` is
// stored less the position of `first`. A size's bucket is its bit width. A
// trend has sums of step number x and peak bytes y. The squares are those of
// each step's self time by op name and by type, for the variance between steps.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/stats/stats_calculator.h"

namespace stepscope {
namespace {

struct Encoder {
  void Write(const StepKey& key) {
    writer.Int(key.time_us);
    writer.OptionalInt(key.number);
    writer.Text(key.worker);
    writer.Uint(key.sequence);
    writer.Uint(key.serial);
  }
  void Write(Sighting seen) {
    writer.Uint(key_indexes[seen.step]);
    writer.Uint(seen.position);
  }
  void Write(const SeenValue& value) {
    Write(value.seen);
    writer.Round(value.value);
  }
  void Write(const StepSeries& series) {
    series.stat.Write(writer);
    if (series.stat.empty()) return;
    Write(series.first);
    Write(series.newest);
  }
  void Write(const OpStats& op) {
    op.time_ps.Write(writer);
    Write(op.newest_allocated_bytes);
    Write(op.first.seen);
    writer.Int(int64_t{op.first.report_order} - op.first.seen.position);
    Catalog::WriteOutputsId(op.first.outputs, writer);
    writer.Round(op.first.duration_ps);
    // Those with a call are written with their calls.
    const auto has_no_call = [&](VariantId id) {
      return catalog.variant(id).call == kNoCall;
    };
    writer.Uint(std::ranges::count_if(op.variants, has_no_call));
    for (const VariantId variant :
         op.variants | std::views::filter(has_no_call)) {
      writer.Uint(variant);
      writer.Uint(*variant_counts.Find(variant));
    }
    writer.Round(op.start_ps);
    writer.Round(op.nested_ps);
    writer.Uint(op.unplaced);
  }

  template <typename T, typename WriteValue>
  void WriteMap(const IdMap<T>& map, WriteValue write_value) {
    writer.Uint(map.size());
    int64_t previous = 0;
    for (const auto& [id, value] : map) {
      writer.Int(id - previous);
      previous = id;
      write_value(value);
    }
  }

  const Catalog& catalog;
  const IdMap<uint64_t>& variant_counts;
  std::vector<uint32_t> key_indexes;
  ByteWriter writer;
};

struct Decoder {
  Sighting ReadSighting() {
    return {reader.Below(key_count), reader.Below(UINT32_MAX)};
  }
  SeenValue ReadValue() {
    return {ReadSighting(), static_cast<int64_t>(reader.Round())};
  }
  StepSeries ReadSeries() {
    StepSeries series{.stat = Stat::Read(reader)};
    if (series.stat.empty()) return series;
    series.first = ReadValue();
    series.newest = ReadValue();
    return series;
  }
  void ReadOp(OpStats& op) {
    op.time_ps = Distribution::Read(reader);
    if (op.occurrences() == 0) reader.Fail();
    op.newest_allocated_bytes = ReadValue();
    op.first.seen = ReadSighting();
    op.first.report_order =
        op.first.seen.position + static_cast<uint32_t>(reader.Int());
    op.first.outputs = catalog.ReadOutputsId(reader);
    op.first.duration_ps = static_cast<int64_t>(reader.Round());
    op.variants.resize(reader.Count());
    for (VariantId& variant : op.variants) {
      variant = reader.Below(catalog.variant_count());
      const uint64_t count = reader.Uint();
      if (!reader.ok() || count == 0 ||
          catalog.variant(variant).call != kNoCall ||
          std::exchange(variant_counts[variant], count) != 0) {
        op.variants.clear();
        return reader.Fail();
      }
    }
    op.start_ps = reader.Round();
    op.nested_ps = reader.Round();
    op.unplaced = reader.Uint();
    if (op.unplaced > op.occurrences()) reader.Fail();
  }

  template <typename T, typename ReadValue>
  void ReadMap(IdMap<T>& map, ReadValue read_value) {
    const size_t size = reader.Below(uint64_t{catalog.op_count()} + 1);
    map.Reserve(size);
    uint64_t id = 0;
    for (size_t i = 0; i < size && reader.ok(); ++i) {
      id += static_cast<uint64_t>(reader.Int());
      if (id >= catalog.op_count() || map.Find(id) != nullptr)
        return reader.Fail();
      read_value(map[static_cast<OpId>(id)]);
    }
  }

  const Catalog& catalog;
  IdMap<uint64_t>& variant_counts;
  ByteReader reader;
  size_t key_count = 0;
};

}  // namespace

std::string StatsCalculator::Encode(const Catalog& catalog) const {
  Encoder encoder{.catalog = catalog,
                  .variant_counts = variant_counts_,
                  .key_indexes = UsedKeys()};
  ByteWriter& writer = encoder.writer;
  summary_.Write(writer);
  WriteAnomalies(anomalies_, writer);
  writer.Uint(keys_.size() -
              std::ranges::count(encoder.key_indexes, Sighting::kNever));
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (encoder.key_indexes[i] != Sighting::kNever) encoder.Write(keys_[i]);
  }
  encoder.Write(report_time_ps_);
  encoder.Write(report_memory_bytes_);
  encoder.WriteMap(ops_, [&](const OpStats& op) { encoder.Write(op); });
  encoder.WriteMap(unlisted_, [&](const Unlisted& unlisted) {
    unlisted.usage.Write(writer);
    unlisted.outputs.Write(writer);
  });
  encoder.WriteMap(allocators_, [&](const AllocatorStats& allocator) {
    encoder.Write(allocator.peak_bytes);
    allocator.peak_by_step_number.Write(writer);
  });
  for (const auto* squares : {&name_squares_, &type_squares_}) {
    encoder.WriteMap(*squares, [&](Uint192 sum) { writer.RoundSquares(sum); });
  }
  WriteCalls(catalog, writer);
  return writer.Finish();
}

absl::StatusOr<StatsCalculator> StatsCalculator::Decode(
    std::string_view block, const Catalog& catalog) {
  StatsCalculator result;
  Decoder decoder{catalog, result.variant_counts_, ByteReader(block)};
  ByteReader& reader = decoder.reader;
  result.summary_ = StepSummary::Read(reader);
  result.anomalies_ = ReadAnomalies(reader);
  result.keys_.resize(reader.Count());
  for (StepKey& key : result.keys_) {
    key = {reader.Int(), reader.OptionalInt(), std::string(reader.Text()),
           reader.Uint(), reader.Uint()};
  }
  result.keys_after_drop_ = decoder.key_count = result.keys_.size();
  result.report_time_ps_ = decoder.ReadSeries();
  result.report_memory_bytes_ = decoder.ReadSeries();
  decoder.ReadMap(result.ops_, [&](OpStats& op) { decoder.ReadOp(op); });
  decoder.ReadMap(result.unlisted_, [&](Unlisted& unlisted) {
    unlisted = {
        Usage::Read(reader),
        SmallCounts::Read(reader, catalog.outputs_count(), /*allow_max=*/true)};
  });
  decoder.ReadMap(result.allocators_, [&](AllocatorStats& allocator) {
    allocator = {decoder.ReadSeries(), Trend::Read(reader)};
    if (allocator.peak_bytes.stat.empty()) reader.Fail();
  });
  for (auto* squares : {&result.name_squares_, &result.type_squares_}) {
    decoder.ReadMap(*squares,
                    [&](Uint192& sum) { sum = reader.RoundSquares(); });
  }
  result.ReadCalls(catalog, reader);
  for (const auto& [id, op] : result.ops_) {
    Uint128 listed = 0;
    for (const VariantId variant : op.variants)
      listed += *result.variant_counts_.Find(variant);
    if (listed > op.occurrences()) reader.Fail();
  }
  RETURN_IF_ERROR(reader.Finish("a calculator"));
  return result;
}

}  // namespace stepscope
