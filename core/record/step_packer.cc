#include "core/record/step_packer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/prefetch.h"
#include "core/base/hash.h"
#include "core/cost/graph.h"
#include "core/cost/op_cost.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/step.h"
#include "core/model/text.h"
#include "core/record/event_hashes.h"
#include "core/record/event_shapes.h"
#include "core/record/op_codec.h"
#include "core/record/packed_step.h"
#include "core/record/packing_room.h"
#include "core/record/step_record.h"

namespace stepscope {
namespace {

// Past this the memo starts afresh, unless it holds no more than one step
// needs.
constexpr size_t kMaxMemoBytes = 32 << 20;

// The index of the event whose shapes give the cost of event `index`, if any.
uint32_t CostSource(const Step& step, uint32_t index) {
  const Event& event = step.events[index];
  if (step.has_own_costs || step.lanes[event.lane].launches ||
      !InTables(event.scope))
    return kNoIndex;
  if (event.launched_by != kNoIndex) return event.launched_by;
  // Without either, its profile does not describe tensors at all.
  return event.has_memory || event.output_count > 0 ? index : kNoIndex;
}

}  // namespace

void StepPacker::StartRequest(PackingRoom room, uint32_t max_ops) {
  earlier_memo_bytes_ = static_cast<ptrdiff_t>(MemoBytes());
  room_ = room;
  max_ops_ = max_ops;
  new_ops_ = {};
}

size_t StepPacker::memory_bytes() const {
  // With the timeline's scratch memory.
  constexpr size_t kScratchBytesPerEvent = 56;
  return MemoBytes() + events_.capacity() * kScratchBytesPerEvent;
}

PackedStep StepPacker::Pack(Step& step, const Graph& graph) {
  room_.HoldStep(step);
  if (room_.spent()) return {};
  const bool outgrown = MemoBytes() > kMaxMemoBytes &&
                        memo_.sites.size() + memo_.event_ids_by_digest.size() >
                            4 * step.events.size();
  if (outgrown || memo_.graph_nodes != graph.node_count() ||
      step_ == UINT32_MAX) {
    memo_ = {.graph_nodes = graph.node_count()};
    earlier_memo_bytes_ = -static_cast<ptrdiff_t>(room_.kept_bytes());
    step_ = 0;
  }
  ++step_;
  texts_.Clear();
  StepRecord record;
  IdentifyEvents(step, graph);
  if (room_.spent()) return {};
  timeline_.Measure(step, record);
  IdentifySites(step, graph, record);
  PackAllocators(step, record);
  room_.ReadText(texts_.TakeOverlongBytes());
  record.anomalies.Merge(step.anomalies);
  return {std::move(record), memo_.ops, memo_.sites, memo_.bindings,
          std::exchange(surplus_, {})};
}

void StepPacker::IdentifyEvents(Step& step, const Graph& graph) {
  lane_hashes_.clear();
  for (const Lane& lane : step.lanes) {
    lane_hashes_.push_back(
        HashMix(texts_.Hash(lane.device), static_cast<uint64_t>(lane.side)));
  }
  events_.resize(step.events.size());
  // Reading the step has pushed the memo out of the cache, so ask ahead.
  constexpr size_t kAhead = 16;
  const auto key_of = [&](const Event& event) {
    return event.digest + lane_hashes_[event.lane];
  };
  const auto& by_digest = memo_.event_ids_by_digest;
  for (uint32_t i = 0; i < events_.size(); ++i) {
    if (i + kAhead < events_.size())
      by_digest.Prefetch(key_of(step.events[i + kAhead]));
    const Event& event = step.events[i];
    uint32_t known =
        event.digest == 0 ? kNoIndex : by_digest.Find(key_of(event));
    if (known == kNoIndex) {
      if (room_.spent()) return;
      known = LearnEvent(step, i, graph);
    }
    absl::PrefetchToLocalCache(&memo_.events[known]);
    events_[i] = {known, CostSource(step, i)};
  }
  for (uint32_t i = 0; i < events_.size(); ++i) {
    const KnownEvent& known = memo_.events[events_[i].known];
    if (known.kind != OpKind::kCompute) step.events[i].kind = known.kind;
    // A producer's record may come after its consumer's, so note them all
    // first.
    memo_.producers[known.producer] = {known.outputs_hash, step_, i};
  }
}

uint32_t StepPacker::LearnEvent(Step& step, uint32_t index,
                                const Graph& graph) {
  const Event& event = step.events[index];
  if (event.is_deferred()) {
    step.Complete(index);
    room_.HoldStep(step);
  }
  const uint64_t identity =
      HashOp(step, event, lane_hashes_[event.lane], texts_);
  const uint64_t op_hash = HashMix(identity, texts_.Hash(event.inputs));
  room_.ReadOutputs(step, event);
  const uint64_t outputs_hash = HashOutputs(step, event);
  const uint64_t hash =
      HashMix(HashMix(op_hash, outputs_hash), HashSizes(step, event));
  uint32_t id = 0;
  if (const auto found = memo_.event_ids.find(hash);
      found != memo_.event_ids.end()) {
    id = found->second;
  } else {
    auto op = memo_.op_ids.find(op_hash);
    if (op == memo_.op_ids.end()) {
      auto& new_ops = new_ops_[InTables(event.scope) ? 1 : 0];
      if (new_ops.size() >= max_ops_)
        return StandInFor(step, event, outputs_hash);
      new_ops.insert(identity);
      op = memo_.op_ids.emplace(op_hash, LearnOp(step, event, graph)).first;
    }
    id = AddEvent(hash, event, op->second, outputs_hash);
  }
  // Faults come to light only in completing, so their events must be completed
  // each time.
  if (event.digest != 0 && step.status.ok() &&
      step.anomalies[Anomaly::kBadOutput] == 0) {
    memo_.event_ids_by_digest.Set(event.digest + lane_hashes_[event.lane], id);
    room_.KeepIndexEntry();
  }
  return id;
}

uint32_t StepPacker::AddEvent(uint64_t hash, const Event& event, uint32_t op_id,
                              uint64_t outputs_hash) {
  const KnownOp& op = memo_.known_ops[op_id];
  KnownEvent known{
      .outputs_hash = outputs_hash,
      .name_hash = op.name_hash,
      .op = op_id,
      .producer = event.output_count > 0 ? ProducerId(event.name) : kNeverRead,
      .more_inputs_begin = op.more_inputs_begin,
      .more_inputs_end = op.more_inputs_end,
      .kind = event.kind,
      .scope = event.scope};
  for (size_t i = 0; i < std::min(op.inputs.size(), kFirstInputs); ++i)
    known.first_inputs[i] = op.inputs[i].producer;
  room_.KeepEvent();
  memo_.events.push_back(known);
  return memo_.event_ids[hash] = memo_.events.size() - 1;
}

// Surplus events share what is known of them, unless another may need their
// outputs' shapes.
uint32_t StepPacker::StandInFor(const Step& step, const Event& event,
                                uint64_t outputs_hash) {
  const Side side = step.lanes[event.lane].side;
  const uint64_t op_hash =
      HashMix(HashMix(static_cast<uint64_t>(event.scope) << 8,
                      static_cast<uint64_t>(event.kind)),
              static_cast<uint64_t>(side));
  const auto [op, added] = memo_.op_ids.try_emplace(op_hash);
  if (added) {
    op->second =
        AddOp(OtherOp({.scope = event.scope, .side = side, .kind = event.kind}),
              {.is_stand_in = true});
  }
  const uint64_t hash =
      HashMix(HashMix(op_hash, outputs_hash),
              event.output_count > 0 ? texts_.Hash(event.name) : 0);
  const auto found = memo_.event_ids.find(hash);
  return found != memo_.event_ids.end()
             ? found->second
             : AddEvent(hash, event, op->second, outputs_hash);
}

uint32_t StepPacker::LearnOp(const Step& step, const Event& event,
                             const Graph& graph) {
  KnownOp known;
  Op op = DescribeOp(step, event, known);
  // A list too long to keep is left to the graph.
  if (event.inputs.size() <= 4 * texts_.max_name_bytes() &&
      IsCleanText(event.inputs)) {
    op.inputs = event.inputs;
  }
  FindInputs(event, graph, known);
  known.more_inputs_begin = memo_.more_inputs.size();
  for (size_t i = kFirstInputs; i < known.inputs.size(); ++i)
    memo_.more_inputs.push_back(known.inputs[i].producer);
  known.more_inputs_end = memo_.more_inputs.size();
  return AddOp(std::move(op), std::move(known));
}

// All but its inputs.
Op StepPacker::DescribeOp(const Step& step, const Event& event,
                          KnownOp& known) {
  known.name_hash = HashMix(texts_.Hash(event.name), texts_.Hash(event.type));
  const auto clean = [&](std::string_view raw) {
    CleanName name = texts_.Clean(raw);
    known.name_cut |= name.cut;
    known.name_repaired |= name.repaired;
    return std::move(name.text);
  };
  const Lane& lane = step.lanes[event.lane];
  Op op{.scope = event.scope,
        .side = lane.side,
        .kind = event.kind,
        .is_eager = event.is_eager,
        .device = clean(lane.device),
        .name = clean(event.name),
        .type = clean(event.type)};
  if (event.detail != kNoIndex) {
    const EventDetail& detail = step.details[event.detail];
    op.source_device = clean(detail.source_device);
    op.kernel = clean(detail.kernel);
    op.launch = detail.launch;
  }
  return op;
}

void StepPacker::FindInputs(const Event& event, const Graph& graph,
                            KnownOp& known) {
  if (!InTables(event.scope)) return;
  if (!graph.empty()) room_.ReadText(event.name.size());
  const std::string_view type = TypeOf(event, graph);
  known.has_cost_rule = HasCostRule(type);
  if (!known.has_cost_rule) return;
  graph.ForEachDataInput(event.name, type, event.inputs, [&](TensorRef input) {
    std::optional<Shape> shape = graph.StaticShape(input);
    if (shape && shape->dims.size() > kMaxInputRank) {
      room_.ReadList(shape->dims.size());
      shape.reset();
    }
    room_.ReadText(input.node.size());
    room_.ReadInput(known.inputs.size());
    known.inputs.push_back(
        {ProducerId(input.node), input.port, std::move(shape)});
    return !room_.spent();
  });
}

uint32_t StepPacker::AddOp(Op op, KnownOp known) {
  room_.KeepOp(op, known.inputs.size());
  memo_.known_ops.push_back(std::move(known));
  memo_.op_last_steps.push_back(0);
  return memo_.ops.Append(std::move(op));
}

uint32_t StepPacker::ProducerId(std::string_view name) {
  const auto [id, added] =
      memo_.producer_ids.try_emplace(texts_.Hash(name), memo_.producers.size());
  if (added) {
    memo_.producers.emplace_back();
    room_.KeepIndexEntry();
  }
  return id->second;
}

}  // namespace stepscope
