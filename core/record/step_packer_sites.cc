// StepPacker's second pass, which gives each event that it knows a site.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/hash.h"
#include "core/cost/graph.h"
#include "core/cost/op_cost.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/catalog.h"
#include "core/record/event_hashes.h"
#include "core/record/event_shapes.h"
#include "core/record/op_codec.h"
#include "core/record/packed_step.h"
#include "core/record/packing_room.h"
#include "core/record/step_packer.h"
#include "core/record/step_record.h"

namespace stepscope {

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
      if (room_.spent()) return;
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
  record.figures.op_set_hash =
      op_set_hash + std::exchange(surplus_op_set_hash_, 0);
  surplus_ops_ = {};
  if (empty) record.anomalies[Anomaly::kEmptyStep] = 1;
}

uint32_t StepPacker::FindSite(Step& step, uint32_t index, uint64_t inputs_hash,
                              const Graph& graph, Anomalies& anomalies) {
  const KnownOp& op = OpOf(index);
  const uint32_t source = events_[index].cost_source;
  if (op.is_stand_in || (source != kNoIndex && OpOf(source).is_stand_in))
    return FindSurplusSite(step, index, graph, anomalies);
  const auto [entry, added] =
      memo_.known_sites.try_emplace(HashMix(inputs_hash, events_[index].known));
  KnownSite& site = entry->second;
  if (added) site.id = AddSite(DescribeSite(step, index, graph, site));
  // Each such event hashes its inputs, and a record may spell out its outputs.
  const size_t list_size =
      std::max(memo_.sites[site.id].outputs.size(),
               source == kNoIndex ? 0 : OpOf(source).inputs.size());
  room_.ReadList(list_size);
  KnownEvent& known = memo_.events[events_[index].known];
  // An event with faults comes this way each time, to be counted.
  if (!CountFaults(known.scope, op, site, anomalies) &&
      list_size <= PackingRoom::kShortList) {
    known.last_inputs_hash = inputs_hash;
    known.last_site = site.id;
  }
  return site.id;
}

// Nothing is remembered of a surplus op, so its site is worked out each time.
uint32_t StepPacker::FindSurplusSite(Step& step, uint32_t index,
                                     const Graph& graph, Anomalies& anomalies) {
  KnownSite known;
  Site site = DescribeSite(step, index, graph, known);
  const Event& event = step.events[index];
  const auto [entry, added] = memo_.known_sites.try_emplace(
      HashMix(HashMix(HashCost(site.footprint.cost, HashSizes(step, event)),
                      HashOutputs(step, event)),
              site.op));
  if (added) entry->second.id = AddSite(std::move(site));

  KnownOp described;
  const Op op = DescribeOp(step, event, described);
  room_.ReadNames(op);
  CountFaults(event.scope, described, known, anomalies);
  if (OpOf(index).is_stand_in) {
    const uint64_t identity = IdentityHash(op);
    surplus_.push_back({identity, index, entry->second.id});
    room_.KeepIndexEntry();
    if (InTables(op.scope) &&
        surplus_ops_.insert(HashMix(identity, texts_.Hash(event.inputs)))
            .second) {
      surplus_op_set_hash_ += described.name_hash;
    }
  }
  return entry->second.id;
}

bool StepPacker::CountFaults(Scope scope, const KnownOp& op,
                             const KnownSite& site, Anomalies& anomalies) {
  if (scope == Scope::kReport) return false;
  anomalies[Anomaly::kNameCut] += op.name_cut ? 1 : 0;
  anomalies[Anomaly::kNameRepaired] += op.name_repaired ? 1 : 0;
  anomalies[Anomaly::kBadOutput] += site.bad_outputs;
  anomalies[Anomaly::kCostUnknown] += site.cost_unknown ? 1 : 0;
  return op.name_cut || op.name_repaired || site.bad_outputs > 0 ||
         site.cost_unknown;
}

Site StepPacker::DescribeSite(Step& step, uint32_t index, const Graph& graph,
                              KnownSite& known) {
  step.Complete(index);
  const Event& event = step.events[index];
  room_.ReadOutputs(step, event);
  Site site{.op = memo_.events[events_[index].known].op,
            .outputs = ShapesOf(step, event, known.bad_outputs)};
  Footprint& footprint = site.footprint;
  if (event.has_memory || event.memory.allocated_bytes != 0)
    footprint.memory = event.memory;
  for (const Output& output : step.OutputsOf(event))
    footprint.tensor_bytes.push_back(output.allocated_bytes);
  if (event.detail != kNoIndex) {
    const EventDetail& detail = step.details[event.detail];
    if (!detail.source_device.empty())
      footprint.transfer_bytes = detail.transfer_bytes;
    footprint.cost = detail.cost;
  }
  const uint32_t source = events_[index].cost_source;
  if (source == kNoIndex) return site;
  KnownOp surplus;
  if (OpOf(source).is_stand_in) FindInputs(step.events[source], graph, surplus);
  const KnownOp& op = OpOf(source).is_stand_in ? surplus : OpOf(source);
  if (op.has_cost_rule) {
    footprint.cost = CostOf(step, source, op, graph);
    known.cost_unknown = !footprint.cost;
  }
  return site;
}

uint32_t StepPacker::AddSite(Site site) {
  room_.KeepSite(site);
  return memo_.sites.Append(std::move(site));
}

std::optional<Cost> StepPacker::CostOf(Step& step, uint32_t index,
                                       const KnownOp& known,
                                       const Graph& graph) {
  std::vector<std::optional<Shape>> inputs;
  for (const Input& input : known.inputs) {
    room_.ReadInput(inputs.size());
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
  room_.ReadOutputs(step, event);
  if (!graph.empty()) room_.ReadText(event.name.size());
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
      if (room_.spent()) return;
      site->second.id =
          AddSite({.op = AddOp({.scope = Scope::kAllocator,
                                .device = texts_.Clean(peak.task).text,
                                .name = texts_.Clean(peak.name).text},
                               {})});
    }
    record.allocator_peaks.push_back({site->second.id, peak.bytes});
    record.figures.peak_memory_bytes =
        std::max(record.figures.peak_memory_bytes.value_or(0), peak.bytes);
  }
}

}  // namespace stepscope
