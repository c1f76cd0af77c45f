#include "core/record/step_packer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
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
#include "core/record/catalog.h"
#include "core/record/packed_step.h"
#include "core/record/step_record.h"

namespace stepscope {
namespace {

// Past this the memo starts afresh, unless it holds no more than one step
// needs.
constexpr size_t kMaxMemoBytes = 32 << 20;

// A profile may hold a list once (of outputs, dimensions or inputs) that any
// number of its events use. So work on a longer list than this takes room.
constexpr size_t kShortList = 32;

void TakeRoom(size_t bytes, size_t& room_bytes) {
  room_bytes -= std::min(room_bytes, bytes);
}

void TakeRoomForList(size_t size, size_t item_bytes, size_t& room_bytes) {
  if (size > kShortList) TakeRoom((size - kShortList) * item_bytes, room_bytes);
}

void TakeRoomForShapes(const Step& step, const Event& event,
                       size_t& room_bytes) {
  size_t dims = 0;
  for (const Output& output : step.OutputsOf(event)) dims += output.rank;
  TakeRoomForList(event.output_count, sizeof(Shape), room_bytes);
  TakeRoomForList(dims, sizeof(int64_t), room_bytes);
}

// An input whose shape has more dimensions counts as unknown.
constexpr size_t kMaxInputRank = 32;
constexpr size_t kMaxInputBytes =
    sizeof(Shape) + kMaxInputRank * sizeof(int64_t);

uint64_t HashDetail(const EventDetail& detail, StepTexts& texts) {
  uint64_t hash =
      HashMix(texts.Hash(detail.kernel), texts.Hash(detail.source_device));
  const KernelLaunch& launch = detail.launch;
  for (const auto& sizes : {launch.grid, launch.block}) {
    hash = HashMix(hash, sizes.has_value() ? 1 : 0);
    if (!sizes) continue;
    for (const uint32_t size : *sizes) hash = HashMix(hash, size);
  }
  for (const auto& value :
       {launch.registers_per_thread, launch.static_shared_bytes,
        launch.dynamic_shared_bytes}) {
    hash = HashMix(hash, value ? uint64_t{*value} + 1 : 0);
  }
  return hash;
}

uint64_t HashOp(const Step& step, const Event& event, uint64_t lane_hash,
                StepTexts& texts) {
  const uint64_t flags = static_cast<uint64_t>(event.scope) << 16 |
                         static_cast<uint64_t>(event.kind) << 8 |
                         static_cast<uint64_t>(event.is_eager);
  uint64_t hash = lane_hash + flags;
  for (const std::string_view text : {event.name, event.type, event.inputs})
    hash = HashMix(hash, texts.Hash(text));
  return event.detail == kNoIndex
             ? hash
             : HashMix(hash, HashDetail(step.details[event.detail], texts));
}

uint64_t HashOutputs(const Step& step, const Event& event) {
  uint64_t hash = 0;
  for (const Output& output : step.OutputsOf(event)) {
    hash = HashMix(HashMix(hash, output.slot), output.dtype);
    hash = HashMix(hash,
                   uint64_t{output.rank} << 1 | (output.unknown_rank ? 1 : 0));
    for (const int64_t size : step.DimsOf(output)) hash = HashMix(hash, size);
  }
  return hash;
}

uint64_t HashSizes(const Step& step, const Event& event) {
  const auto& [allocated, peak, temporary, persistent] = event.memory;
  uint64_t hash = HashMix(0, event.has_memory ? 1 : 0);
  for (const int64_t bytes : {allocated, peak, temporary, persistent})
    hash = HashMix(hash, bytes);
  for (const Output& output : step.OutputsOf(event))
    hash = HashMix(hash, output.allocated_bytes);
  if (event.detail == kNoIndex) return hash;
  const EventDetail& detail = step.details[event.detail];
  hash = HashMix(hash, detail.transfer_bytes);
  return detail.cost ? HashMix(HashMix(hash, detail.cost->flops),
                               detail.cost->bytes_accessed)
                     : hash;
}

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

std::string_view TypeOf(const Event& event, const Graph& graph) {
  return event.type.empty() ? graph.TypeOf(event.name) : event.type;
}

// An event's outputs by OutputIndex. One with a bad slot leaves a gap, of
// unknown shape.
std::vector<Shape> ShapesOf(const Step& step, const Event& event,
                            uint32_t& bad) {
  std::vector<Shape> shapes(event.output_count, Shape{.unknown_rank = true});
  std::vector<bool> filled(shapes.size());
  for (const Output& output : step.OutputsOf(event)) {
    const auto index = static_cast<size_t>(
        shapes.size() == 1 ? OutputIndex(event.type, output.slot)
                           : output.slot);
    if (index >= shapes.size() || filled[index]) {
      ++bad;
      continue;
    }
    filled[index] = true;
    const std::span<const int64_t> dims = step.DimsOf(output);
    shapes[index] = {
        output.dtype, output.unknown_rank, {dims.begin(), dims.end()}};
  }
  return shapes;
}

std::optional<Shape> ShapeAt(const Step& step, const Event& event, int port) {
  const std::span<const Output> outputs = step.OutputsOf(event);
  if (port < 0) return std::nullopt;
  // Outputs are almost always in order, and an op may have thousands.
  const bool in_order =
      std::cmp_less(port, outputs.size()) && outputs[port].slot == port;
  constexpr size_t kMaxSearched = 1024;
  if (!in_order && outputs.size() > kMaxSearched) return std::nullopt;
  const auto output = in_order
                          ? outputs.begin() + port
                          : std::ranges::find(outputs, port, &Output::slot);
  if (output == outputs.end() || output->rank > kMaxInputRank)
    return std::nullopt;
  const std::span<const int64_t> dims = step.DimsOf(*output);
  return Shape{output->dtype, output->unknown_rank, {dims.begin(), dims.end()}};
}

}  // namespace

PackedStep StepPacker::Pack(Step& step, const Graph& graph) {
  const bool outgrown = memo_.bytes > kMaxMemoBytes &&
                        memo_.sites.size() + memo_.event_ids_by_digest.size() >
                            4 * step.events.size();
  if (outgrown || memo_.graph_nodes != graph.node_count() ||
      step_ == UINT32_MAX) {
    memo_ = {.graph_nodes = graph.node_count()};
    step_ = 0;
  }
  ++step_;
  texts_.Clear();
  StepRecord record;
  IdentifyEvents(step, graph);
  if (out_of_room()) return {};
  timeline_.Measure(step, record);
  IdentifySites(step, graph, record);
  PackAllocators(step, record);
  record.anomalies.Merge(step.anomalies);
  return {std::move(record), memo_.ops, memo_.sites, memo_.bindings};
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
      if (out_of_room()) return;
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
  step.Complete(index);
  const Event& event = step.events[index];
  const uint64_t op_hash =
      HashOp(step, event, lane_hashes_[event.lane], texts_);
  TakeRoomForShapes(step, event, name_room_bytes_);
  const uint64_t outputs_hash = HashOutputs(step, event);
  const auto [id, added] = memo_.event_ids.try_emplace(
      HashMix(HashMix(op_hash, outputs_hash), HashSizes(step, event)),
      memo_.events.size());
  if (added) {
    const auto [op_id, op_added] = memo_.op_ids.try_emplace(op_hash);
    if (op_added) op_id->second = LearnOp(step, event, graph);
    const KnownOp& op = memo_.known_ops[op_id->second];
    KnownEvent known{
        .outputs_hash = outputs_hash,
        .name_hash = op.name_hash,
        .op = op_id->second,
        .producer = event.output_count > 0 ? op.producer : kNeverRead,
        .more_inputs_begin = op.more_inputs_begin,
        .more_inputs_end = op.more_inputs_end,
        .kind = event.kind,
        .scope = event.scope};
    for (size_t i = 0; i < std::min(op.inputs.size(), kFirstInputs); ++i)
      known.first_inputs[i] = op.inputs[i].producer;
    memo_.events.push_back(known);
    memo_.bytes += 2 * sizeof(KnownEvent);
  }
  // Faults come to light only in completing, so their events must be completed
  // each time.
  if (event.digest != 0 && step.status.ok() &&
      step.anomalies[Anomaly::kBadOutput] == 0) {
    memo_.event_ids_by_digest.Set(event.digest + lane_hashes_[event.lane],
                                  id->second);
    memo_.bytes += sizeof(KnownEvent) / 2;
  }
  return id->second;
}

uint32_t StepPacker::LearnOp(const Step& step, const Event& event,
                             const Graph& graph) {
  KnownOp known{
      .name_hash = HashMix(texts_.Hash(event.name), texts_.Hash(event.type)),
      .producer = ProducerId(event.name)};
  const auto clean = [&](std::string_view raw) {
    CleanName name = texts_.Clean(raw);
    TakeRoom(name.text.size(), name_room_bytes_);
    known.name_cut |= name.cut;
    known.name_repaired |= name.repaired;
    memo_.bytes += name.text.size();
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
  // A list too long to keep is left to the graph.
  if (event.inputs.size() <= 4 * texts_.max_name_bytes() &&
      IsCleanText(event.inputs)) {
    op.inputs = event.inputs;
  }

  const std::string_view type = TypeOf(event, graph);
  known.has_cost_rule = InTables(event.scope) && HasCostRule(type);
  if (known.has_cost_rule) {
    for (const TensorRef& input :
         graph.DataInputs(event.name, type, event.inputs)) {
      std::optional<Shape> shape = graph.StaticShape(input);
      if (shape && shape->dims.size() > kMaxInputRank) {
        TakeRoomForList(shape->dims.size(), sizeof(int64_t), name_room_bytes_);
        shape.reset();
      }
      if (input.node.size() > texts_.max_name_bytes())
        TakeRoom(input.node.size(), name_room_bytes_);
      if (known.inputs.size() >= kShortList)
        TakeRoom(kMaxInputBytes, name_room_bytes_);
      if (out_of_room()) break;
      known.inputs.push_back(
          {ProducerId(input.node), input.port, std::move(shape)});
    }
  }
  known.more_inputs_begin = memo_.more_inputs.size();
  for (size_t i = kFirstInputs; i < known.inputs.size(); ++i)
    memo_.more_inputs.push_back(known.inputs[i].producer);
  known.more_inputs_end = memo_.more_inputs.size();
  memo_.bytes += sizeof(Op) + sizeof(KnownOp) + op.inputs.size() +
                 known.inputs.size() * sizeof(Input);
  memo_.known_ops.push_back(std::move(known));
  memo_.op_last_steps.push_back(0);
  return memo_.ops.Append(std::move(op));
}

uint32_t StepPacker::ProducerId(std::string_view name) {
  const auto [id, added] =
      memo_.producer_ids.try_emplace(HashBytes(name), memo_.producers.size());
  if (added) memo_.producers.emplace_back();
  return id->second;
}

inline uint64_t StepPacker::InputsHash(uint32_t cost_source) const {
  if (cost_source == kNoIndex) return 0;
  const auto shapes_of = [&](uint32_t id) {
    const Producer& producer = memo_.producers[id];
    return producer.step == step_ ? producer.outputs_hash : 0;
  };
  // An op without a cost rule has no inputs here.
  const uint32_t id = events_[cost_source].known;
  const KnownEvent& source = memo_.events[id];
  uint64_t hash =
      HashMix(HashMix(HashMix(0, id), shapes_of(source.first_inputs[0])),
              shapes_of(source.first_inputs[1]));
  for (uint32_t i = source.more_inputs_begin; i < source.more_inputs_end; ++i)
    hash = HashMix(hash, shapes_of(memo_.more_inputs[i]));
  return hash;
}

void StepPacker::IdentifySites(Step& step, const Graph& graph,
                               StepRecord& record) {
  bool empty = true;
  uint64_t op_set_hash = 0;
  for (uint32_t i = 0; i < events_.size(); ++i) {
    const KnownEvent& known = memo_.events[events_[i].known];
    const uint64_t inputs_hash = InputsHash(events_[i].cost_source);
    if (known.last_site != kNoIndex && known.last_inputs_hash == inputs_hash) {
      record.samples[i].variant = known.last_site;
    } else {
      if (out_of_room()) return;
      record.samples[i].variant =
          FindSite(step, i, inputs_hash, graph, record.anomalies);
    }
    memo_.producers[known.producer] = {known.outputs_hash, step_, i};
    if (InTables(known.scope)) {
      op_set_hash +=
          std::exchange(memo_.op_last_steps[known.op], step_) != step_
              ? known.name_hash
              : 0;
      empty = false;
    }
  }
  record.figures.op_set_hash = op_set_hash;
  if (empty) record.anomalies[Anomaly::kEmptyStep] = 1;
}

uint32_t StepPacker::FindSite(Step& step, uint32_t index, uint64_t inputs_hash,
                              const Graph& graph, Anomalies& anomalies) {
  const auto [entry, added] =
      memo_.known_sites.try_emplace(HashMix(inputs_hash, events_[index].known));
  if (added) entry->second = LearnSite(step, index, graph);
  const KnownSite& site = entry->second;
  KnownEvent& known = memo_.events[events_[index].known];
  const KnownOp& op = memo_.known_ops[known.op];
  // Each such event hashes its inputs, and a record may spell out its outputs.
  const uint32_t source = events_[index].cost_source;
  const size_t list_size =
      std::max(memo_.sites[site.id].outputs.size(),
               source == kNoIndex
                   ? 0
                   : memo_.known_ops[memo_.events[events_[source].known].op]
                         .inputs.size());
  TakeRoomForList(list_size, sizeof(int64_t), name_room_bytes_);
  if (known.scope != Scope::kReport &&
      (op.name_cut || op.name_repaired || site.bad_outputs > 0 ||
       site.cost_unknown)) {
    // Such an event comes this way each time, to be counted.
    anomalies[Anomaly::kNameCut] += op.name_cut ? 1 : 0;
    anomalies[Anomaly::kNameRepaired] += op.name_repaired ? 1 : 0;
    anomalies[Anomaly::kBadOutput] += site.bad_outputs;
    anomalies[Anomaly::kCostUnknown] += site.cost_unknown ? 1 : 0;
  } else if (list_size <= kShortList) {
    known.last_inputs_hash = inputs_hash;
    known.last_site = site.id;
  }
  return site.id;
}

StepPacker::KnownSite StepPacker::LearnSite(Step& step, uint32_t index,
                                            const Graph& graph) {
  step.Complete(index);
  const Event& event = step.events[index];
  TakeRoomForShapes(step, event, name_room_bytes_);
  KnownSite known;
  Site site{.op = memo_.events[events_[index].known].op,
            .outputs = ShapesOf(step, event, known.bad_outputs)};
  Footprint& footprint = site.footprint;
  if (event.has_memory || event.memory.allocated_bytes != 0)
    footprint.memory = event.memory;
  for (const Output& output : step.OutputsOf(event)) {
    footprint.tensor_bytes.push_back(output.allocated_bytes);
    memo_.bytes += sizeof(Shape) + (output.rank + 1) * sizeof(int64_t);
  }
  if (event.detail != kNoIndex) {
    const EventDetail& detail = step.details[event.detail];
    if (!detail.source_device.empty())
      footprint.transfer_bytes = detail.transfer_bytes;
    footprint.cost = detail.cost;
  }
  if (const uint32_t source = events_[index].cost_source;
      source != kNoIndex &&
      memo_.known_ops[memo_.events[events_[source].known].op].has_cost_rule) {
    const KnownOp& op = memo_.known_ops[memo_.events[events_[source].known].op];
    TakeRoomForList(op.inputs.size(), kMaxInputBytes, name_room_bytes_);
    if (source != index)
      TakeRoomForShapes(step, step.events[source], name_room_bytes_);
    footprint.cost = CostOf(step, source, graph);
    known.cost_unknown = !footprint.cost;
  }
  memo_.bytes += sizeof(Site);

  known.id = memo_.sites.Append(std::move(site));
  return known;
}

std::optional<Cost> StepPacker::CostOf(Step& step, uint32_t index,
                                       const Graph& graph) const {
  const KnownOp& known = memo_.known_ops[memo_.events[events_[index].known].op];
  std::vector<std::optional<Shape>> inputs;
  for (const Input& input : known.inputs) {
    const Producer& producer = memo_.producers[input.producer];
    if (producer.step != step_) {
      inputs.push_back(input.static_shape);
      continue;
    }
    step.Complete(producer.event);
    inputs.push_back(ShapeAt(step, step.events[producer.event], input.port));
  }
  step.Complete(index);
  const Event& event = step.events[index];
  const std::string_view type = TypeOf(event, graph);
  uint32_t bad_outputs = 0;
  const std::vector<Shape> outputs = ShapesOf(step, event, bad_outputs);
  return EstimateCost({type, graph.Find(event.name, type), inputs, outputs});
}

void StepPacker::PackAllocators(const Step& step, StepRecord& record) {
  for (const AllocatorPeak& peak : step.allocator_peaks) {
    const auto [site, added] = memo_.known_sites.try_emplace(
        HashMix(texts_.Hash(peak.task), texts_.Hash(peak.name)));
    if (added) {
      TakeRoom(std::min(peak.task.size() + peak.name.size(),
                        2 * texts_.max_name_bytes()),
               name_room_bytes_);
      if (out_of_room()) return;
      memo_.known_ops.emplace_back();
      memo_.op_last_steps.push_back(0);

      memo_.bytes +=
          sizeof(Op) + sizeof(Site) + peak.task.size() + peak.name.size();
      site->second.id = memo_.sites.Append(
          {.op = memo_.ops.Append({.scope = Scope::kAllocator,
                                   .device = texts_.Clean(peak.task).text,
                                   .name = texts_.Clean(peak.name).text})});
    }
    record.allocator_peaks.push_back({site->second.id, peak.bytes});
    record.figures.peak_memory_bytes =
        std::max(record.figures.peak_memory_bytes.value_or(0), peak.bytes);
  }
}

}  // namespace stepscope
