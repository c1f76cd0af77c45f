#include "core/import/steps/steps_writer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/import/steps/note_codes.h"
#include "core/import/trace/span_order.h"
#include "core/import/wire_reader.h"
#include "core/model/collective.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "stepscope/v1/steps.pb.h"

namespace stepscope {
namespace {

// Maps a step's times to 64 bits, which hold 106 days. A broken clock may be
// decades off, so a gap of over three days between times shrinks to three days.
class StepClock {
 public:
  explicit StepClock(std::vector<absl::int128> times_ps) {
    constexpr int64_t kMaxGapPs = 3 * kPsPerDay;
    const auto [first, last] = std::ranges::minmax(times_ps);
    shifts_.push_back({first, first});
    if (last - first <= kMaxGapPs) return;
    std::ranges::sort(times_ps);
    for (size_t i = 1; i < times_ps.size(); ++i) {
      const absl::int128 excess_ps = times_ps[i] - times_ps[i - 1] - kMaxGapPs;
      if (excess_ps > 0)
        shifts_.push_back({times_ps[i], shifts_.back().by_ps + excess_ps});
    }
  }

  // Of one of the times that it was made with.
  int64_t operator()(absl::int128 time_ps) const {
    const auto after =
        std::ranges::upper_bound(shifts_, time_ps, {}, &Shift::from_ps);
    return static_cast<int64_t>(
        std::min<absl::int128>(time_ps - (after - 1)->by_ps, INT64_MAX));
  }

 private:
  struct Shift {
    absl::int128 from_ps;
    absl::int128 by_ps;
  };
  std::vector<Shift> shifts_;
};

void ClearIfZeros(google::protobuf::RepeatedField<uint32_t>& column) {
  if (std::ranges::all_of(column, [](uint32_t value) { return value == 0; }))
    column.Clear();
}

class Writer {
 public:
  explicit Writer(const Trace& trace) : trace_(trace) {
    StringOf(0);
    message_.set_peer_group(trace.origin.peer_group);
  }

  void AddStep(const TraceStep& step) {
    v1::StepEvents& events = *message_.add_steps();
    if (step.number) events.set_step(*step.number);
    // This spares the server from sorting them.
    std::vector<Span> spans = SortedSpans(trace_, step.spans);
    for (const uint32_t i : step.borrowed) spans.push_back(trace_.spans[i]);
    events.set_borrowed_events(step.borrowed.size());
    AddTimes(step, spans, events);
    for (const Span& span : spans) {
      events.add_op(OpOf(span.op));
      events.add_lane(LaneOf(span.lane));
      events.add_duration_ps(span.duration_ps);
      events.add_execution(span.execution);
      events.add_call(CallOf(span.call));
      events.add_launch(span.launch);
    }
    for (auto* column : {events.mutable_execution(), events.mutable_call(),
                         events.mutable_launch()})
      ClearIfZeros(*column);
    for (const auto& [allocator, bytes] : step.peaks) {
      v1::AllocatorPeak& peak = *events.add_allocator_peaks();
      peak.set_name_string(StringOf(allocator));
      peak.set_bytes(bytes);
    }
    for (size_t i = 0; i < kAnomalies; ++i) {
      if (step.anomalies.counts[i] == 0) continue;
      v1::Note& note = *events.add_notes();
      note.set_code(kAnomalyCodes[i]);
      note.set_count(step.anomalies.counts[i]);
    }
  }

  std::string Finish() {
    if (message_.has_calls()) {
      v1::Calls& calls = *message_.mutable_calls();
      ClearIfZeros(*calls.mutable_scope_string());
      ClearIfZeros(*calls.mutable_source_string());
      ClearIfZeros(*calls.mutable_input_shapes_string());
    }
    std::string bytes;
    {
      // Generated code would object to strings that are not UTF-8. The server
      // repairs those, and says so.
      google::protobuf::io::StringOutputStream sink(&bytes);
      google::protobuf::io::CodedOutputStream stream(&sink);
      for (const std::string_view text : strings_) {
        stream.WriteTag(BytesTag(v1::Steps::kStringsFieldNumber));
        stream.WriteVarint64(text.size());
        stream.WriteString(text);
      }
    }
    return bytes + message_.SerializeAsString();
  }

 private:
  void AddTimes(const TraceStep& step, std::span<const Span> spans,
                v1::StepEvents& events) {
    std::vector<absl::int128> times_ps;
    times_ps.reserve(spans.size() + 2);
    for (const Span& span : spans) times_ps.push_back(span.start_ps);
    if (step.bounds) {
      times_ps.push_back(step.bounds->begin_ps);
      times_ps.push_back(step.bounds->end_ps);
    }
    for (const Collective& collective : step.collectives)
      times_ps.push_back(collective.start_ps);
    if (times_ps.empty()) return;
    const StepClock clock(times_ps);
    for (size_t i = 0; i < spans.size(); ++i)
      events.add_start_ps(clock(times_ps[i]));
    for (const Collective& collective : step.collectives)
      Define(collective, clock, *events.add_collectives());
    if (!step.bounds) return;
    events.set_begin_ps(clock(step.bounds->begin_ps));
    events.set_end_ps(clock(step.bounds->end_ps));
  }

  void Define(const Collective& collective, const StepClock& clock,
              v1::CollectiveCall& out) {
    const CollectiveGroup& group = collective.group;
    const auto [name, added] =
        group_ids_.try_emplace(group.name, strings_.size());
    if (added) strings_.push_back(group.name);
    out.set_kind(static_cast<v1::CollectiveKind>(collective.kind));
    out.set_group_string(name->second);
    out.set_group_id(group.id);
    out.set_group_size(group.size);
    if (collective.sequence) out.set_sequence(*collective.sequence);
    if (collective.bytes) out.set_bytes(*collective.bytes);
    out.set_start_ps(clock(collective.start_ps));
    out.set_duration_ps(collective.duration_ps);
  }

  uint32_t StringOf(StringId id) {
    const auto [index, added] = string_ids_.try_emplace(id, strings_.size());
    if (added) strings_.push_back(trace_.strings[id]);
    return index->second;
  }

  uint32_t LaneOf(uint32_t id) {
    const auto [index, added] = lane_ids_.try_emplace(id, lane_ids_.size());
    if (added) {
      const TraceLane& lane = trace_.lanes[id];
      v1::Lane& out = *message_.add_lanes();
      out.set_side(lane.side == Side::kHost ? v1::SIDE_HOST : v1::SIDE_DEVICE);
      out.set_device_string(StringOf(lane.device));
      out.set_nests(lane.nests);
      out.set_name_string(StringOf(lane.name));
    }
    return index->second;
  }

  uint32_t CallOf(uint32_t id) {
    if (id == 0) return 0;
    const auto [index, added] = call_ids_.try_emplace(id, call_ids_.size() + 1);
    if (added) {
      const OpCall& call = trace_.calls[id];
      v1::Calls& out = *message_.mutable_calls();
      out.add_scope_string(StringOf(call.scope));
      out.add_source_string(StringOf(call.source));
      out.add_input_shapes_string(StringOf(call.input_shapes));
      out.add_pass(static_cast<v1::Pass>(call.pass));
    }
    return index->second;
  }

  uint32_t OpOf(uint32_t id) {
    const auto [index, added] = op_ids_.try_emplace(id, op_ids_.size());
    if (added) Define(trace_.ops[id], *message_.add_ops());
    return index->second;
  }

  void Define(const TraceOp& op, v1::OpDefinition& out) {
    out.set_name_string(StringOf(op.name));
    out.set_type_string(StringOf(op.type));
    out.set_kind(static_cast<v1::OpKind>(v1::OP_KIND_COMPUTE +
                                         static_cast<int>(op.kind)));
    out.set_role(static_cast<v1::OpRole>(op.role));
    out.set_is_eager(op.is_eager);
    out.set_kernel_string(StringOf(op.kernel));
    const auto& [grid, block, registers, static_bytes, dynamic_bytes] =
        op.launch;
    if (grid) out.mutable_grid()->Add(grid->begin(), grid->end());
    if (block) out.mutable_block()->Add(block->begin(), block->end());
    if (registers) out.set_registers_per_thread(*registers);
    if (static_bytes) out.set_static_shared_bytes(*static_bytes);
    if (dynamic_bytes) out.set_dynamic_shared_bytes(*dynamic_bytes);
    if (op.cost) {
      out.set_flops(op.cost->flops);
      out.set_bytes_accessed(op.cost->bytes_accessed);
      out.set_precision(static_cast<v1::Precision>(op.cost->precision));
    }
    const auto size = [](int64_t bytes) { return std::max<int64_t>(bytes, 0); };
    if (op.memory) {
      out.set_allocated_bytes(size(op.memory->allocated_bytes));
      out.set_peak_bytes(size(op.memory->peak_bytes));
      out.set_temporary_bytes(size(op.memory->temporary_bytes));
      out.set_persistent_bytes(size(op.memory->persistent_bytes));
    }
    for (const TraceOutput& output : op.outputs) {
      v1::OutputDefinition& definition = *out.add_outputs();
      definition.set_dtype(output.dtype);
      definition.mutable_dims()->Add(output.dims.begin(), output.dims.end());
      definition.set_allocated_bytes(size(output.allocated_bytes));
    }
  }

  const Trace& trace_;
  v1::Steps message_;  // But for its strings.
  std::vector<std::string_view> strings_;
  // From the trace's ids to the message's.
  absl::flat_hash_map<StringId, uint32_t> string_ids_;
  absl::flat_hash_map<uint32_t, uint32_t> lane_ids_;
  absl::flat_hash_map<uint32_t, uint32_t> op_ids_;
  absl::flat_hash_map<uint32_t, uint32_t> call_ids_;
  absl::flat_hash_map<std::string_view, uint32_t> group_ids_;
};

}  // namespace

std::string WriteSteps(const Trace& trace, std::span<const TraceStep> steps) {
  Writer writer(trace);
  for (const TraceStep& step : steps) writer.AddStep(step);
  return writer.Finish();
}

}  // namespace stepscope
