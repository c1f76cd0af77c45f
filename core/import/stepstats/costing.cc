#include "core/import/stepstats/costing.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/fingerprint.h"
#include "core/base/hash.h"
#include "core/cost/op_cost.h"
#include "core/step/sites.h"

namespace stepscope::stepstats {
namespace {

// An input whose shape has more dimensions counts as unknown.
constexpr size_t kMaxInputRank = 32;
constexpr size_t kInputBytes = sizeof(Shape) + kMaxInputRank * sizeof(int64_t);

size_t BytesOf(const Shape& shape) {
  return sizeof(Output) + shape.dims.size() * sizeof(int64_t);
}

std::optional<Shape> ShapeAt(std::span<const Output> outputs, int port) {
  if (port < 0) return std::nullopt;
  // Outputs are almost always in order, and an op may have thousands.
  const bool in_order =
      std::cmp_less(port, outputs.size()) && outputs[port].slot == port;
  constexpr size_t kMaxSearched = 1024;
  if (!in_order && outputs.size() > kMaxSearched) return std::nullopt;
  const auto output = in_order
                          ? outputs.begin() + port
                          : std::ranges::find(outputs, port, &Output::slot);
  if (output == outputs.end() || output->shape.dims.size() > kMaxInputRank)
    return std::nullopt;
  return output->shape;
}

}  // namespace

uint32_t Costing::Intern(Entry kind, uint64_t hash, const auto& add) {
  auto& ids = ids_[kind];
  if (const auto found = ids.find(hash); found != ids.end())
    return found->second;
  sites_.Keep(SiteTable::kIndexBytes);
  return ids[hash] = add();
}

uint32_t Costing::Learn(const Node& node, const tf::ExecutorLabel& label,
                        SiteId site) {
  if (sites_.spent()) return 0;
  KnownNode known = {
      .producer = node.outputs.empty() ? kNeverRead : ProducerOf(node.name),
      .outputs = Intern(kOutputs, Fingerprint(node.outputs),
                        [&] {
                          for (const Output& output : node.outputs)
                            sites_.Keep(BytesOf(output.shape));
                          outputs_.push_back(node.outputs);
                          return outputs_.size() - 1;
                        }),
      .call = CallOf(node.name, label),
      .site = site};
  return Intern(kNode, Fingerprint(site, known.outputs, known.call), [&] {
    sites_.Keep(sizeof(known));
    if (known.call != kNoIndex) {
      const Call& call = calls_[known.call];
      for (size_t i = 0; i < std::min<size_t>(call.input_count, 2); ++i)
        known.first_producers[i] = inputs_[call.first_input + i].producer;
      known.has_more_inputs = call.input_count > 2;
    }
    nodes_.push_back(known);
    return nodes_.size() - 1;
  });
}

uint32_t Costing::ProducerOf(std::string_view name) {
  return Intern(kProducer, Fingerprint(name), [&] {
    sites_.Keep(sizeof(uint32_t));
    producers_.push_back(kNoIndex);
    return producers_.size() - 1;
  });
}

uint32_t Costing::CallOf(std::string_view name,
                         const tf::ExecutorLabel& label) {
  const std::string_view type =
      label.type.empty() ? graph_.TypeOf(name) : label.type;
  if (!HasCostRule(type)) return kNoIndex;
  return Intern(kCall, Fingerprint(name, type, label.inputs), [&] {
    Call call = {std::string(type), graph_.Find(name, type),
                 static_cast<uint32_t>(inputs_.size())};
    graph_.ForEachDataInput(name, type, label.inputs, [&](TensorRef tensor) {
      sites_.Keep(sizeof(Input));
      sites_.SpendOnList(tensor.node.size() / sizeof(int64_t), sizeof(int64_t));
      inputs_.push_back({ProducerOf(tensor.node), tensor.port});
      if (std::optional<Shape> shape = graph_.StaticShape(tensor)) {
        sites_.Keep(BytesOf(*shape));
        if (shape->dims.size() <= kMaxInputRank) {
          inputs_.back().static_shape = static_shapes_.size();
          static_shapes_.push_back(*std::move(shape));
        }
      }
      ++call.input_count;
      return !sites_.spent();
    });
    sites_.Keep(sizeof(call));
    calls_.push_back(std::move(call));
    return calls_.size() - 1;
  });
}

[[gnu::always_inline]] inline void Costing::AddCost(KnownNode& source,
                                                    Event& event) {
  const auto [first, second] = source.first_producers;
  uint64_t hash =
      HashMix(HashMix(0, event.site),
              uint64_t{producers_[first]} << 32 | producers_[second]);
  if (source.has_more_inputs) {
    const Call& call = calls_[source.call];
    sites_.SpendOnList(call.input_count, sizeof(int64_t));
    if (sites_.spent()) return;
    for (uint32_t i = 2; i < call.input_count; ++i)
      hash = HashMix(hash, producers_[inputs_[call.first_input + i].producer]);
  }
  if (source.costed_for != hash) [[unlikely]] {
    Site site = sites_.site(event.site);
    site.cost = CostOf(source);
    site.cost_unknown = !site.cost;
    source.costed_site = sites_.InternSite(site);
    source.costed_for = hash;
  }
  event.site = source.costed_site;
}

void Costing::AddCosts(std::span<const Run> runs,
                       const std::vector<bool>& launches, Step& step) {
  std::ranges::fill(producers_, kNoIndex);
  // A producer may come after its consumer, so note them all first.
  for (const Run run : runs) {
    const KnownNode& node = nodes_[run.node];
    producers_[node.producer] = node.outputs;
  }
  for (const Run run : runs) {
    KnownNode& node = nodes_[run.node];
    Event& event = step.events[run.event];
    if (node.call != kNoIndex && !launches[event.lane]) AddCost(node, event);
    producers_[node.producer] = node.outputs;
  }
  // Executions come after all that the executors recorded.
  for (Event& event :
       std::span(step.events)
           .subspan(runs.empty() ? step.events.size() : runs.back().event)) {
    if (!event.is_sum || event.launched_by == kNoIndex) continue;
    KnownNode& node = nodes_[std::ranges::lower_bound(runs, event.launched_by,
                                                      {}, &Run::event)
                                 ->node];
    if (node.call != kNoIndex) AddCost(node, event);
  }
}

std::optional<Cost> Costing::CostOf(const KnownNode& source) {
  const Call& call = calls_[source.call];
  sites_.SpendOnList(call.input_count, kInputBytes);
  if (sites_.spent()) return std::nullopt;
  std::vector<std::optional<Shape>> inputs;
  for (const Input& input :
       std::span(inputs_).subspan(call.first_input, call.input_count)) {
    const uint32_t outputs = producers_[input.producer];
    std::optional<Shape>& shape = inputs.emplace_back();
    if (outputs != kNoIndex) {
      shape = ShapeAt(outputs_[outputs], input.port);
    } else if (input.static_shape != kNoIndex) {
      shape = static_shapes_[input.static_shape];
    }
  }
  return EstimateCost(
      {call.type, call.definition, inputs,
       sites_.sites().outputs[sites_.site(source.site).outputs].shapes});
}

}  // namespace stepscope::stepstats
