#include "core/import/kineto/costs.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/cost/kernel_names.h"
#include "core/cost/torch_cost.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/launches.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// An outermost op with a cost rule, and all that it calls.
struct Work {
  uint32_t cost = 0;
  // The innermost op to which all of the arithmetic is passed on.
  uint32_t doer = 0;
  bool is_divided = false;  // Among children of the doer.
  bool uses_device = false;
  uint32_t kernel = kNoIndex;  // The doer's longest, or else anyone's.
  Precision for_fp32 = Precision::kFp32;  // What its kernels make of fp32.
};

struct Works {
  std::vector<Work> all;
  std::vector<uint32_t> of_node;
  std::vector<bool> has_arithmetic;  // By node.
};

Works FindWorks(const CallTree& tree, const Events& events) {
  const Trace& trace = events.trace;
  const auto name = [&](uint32_t node) {
    return trace.strings[trace.ops[tree[node].op].name];
  };
  Works works = {.of_node = std::vector<uint32_t>(tree.size(), kNoIndex),
                 .has_arithmetic = std::vector<bool>(tree.size())};
  std::vector<bool>& has_arithmetic = works.has_arithmetic;
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if (node.parent == kNoIndex || works.of_node[node.parent] == kNoIndex) {
      if (node.cost == kNoIndex) continue;
      works.of_node[i] = works.all.size();
      works.all.push_back({.cost = node.cost, .doer = i});
      has_arithmetic[i] = true;
      continue;
    }
    works.of_node[i] = works.of_node[node.parent];
    Work& work = works.all[works.of_node[i]];
    work.uses_device |= node.category == Category::kCall;
    has_arithmetic[i] = has_arithmetic[node.parent] &&
                        TorchDelegates(name(node.parent), name(i));
    if (!has_arithmetic[i]) continue;
    if (node.parent == work.doer && !work.is_divided) {
      work.doer = i;
      // Under autocast, the inner call has the types that were really used.
      if (node.cost != kNoIndex && events.costs[node.cost])
        work.cost = node.cost;
    } else {
      work.doer = std::min(work.doer, node.parent);
      work.is_divided = true;
    }
  }
  return works;
}

// Work may be divided among calls, such as one for each group of a convolution.
// One has the cost. The others get a cost of 0, so that their time counts.
void CoverParts(const Works& works, std::span<const Launch> launches,
                Events& events, PlacedCosts& placed) {
  const auto nothing = static_cast<uint32_t>(events.costs.size());
  events.costs.emplace_back(Cost());
  for (uint32_t i = 0; i < launches.size(); ++i) {
    const uint32_t op = launches[i].op;
    if (op == kNoIndex || !works.has_arithmetic[op]) continue;
    const Work& work = works.all[works.of_node[op]];
    if (work.kernel != kNoIndex && events.costs[work.cost] &&
        launches[work.kernel].op != op) {
      placed.device[i] = nothing;
    }
  }
}

}  // namespace

PlacedCosts PlaceCosts(const CallTree& tree, std::span<const Launch> launches,
                       Events& events) {
  Works works = FindWorks(tree, events);
  const Trace& trace = events.trace;
  absl::flat_hash_map<StringId, Precision> precisions;  // By kernel.
  for (uint32_t i = 0; i < launches.size(); ++i) {
    const uint32_t op = launches[i].op;
    if (op == kNoIndex || works.of_node[op] == kNoIndex) continue;
    Work& work = works.all[works.of_node[op]];
    work.uses_device = true;
    if (events.device[i].category != Category::kKernel) continue;
    const auto merit = [&](uint32_t kernel) {
      return std::pair(launches[kernel].op == work.doer,
                       events.device[kernel].duration_ps);
    };
    if (work.kernel == kNoIndex || merit(i) > merit(work.kernel))
      work.kernel = i;
    const StringId name = trace.ops[events.device[i].op].kernel;
    const auto [precision, is_new] = precisions.try_emplace(name);
    if (is_new) precision->second = PrecisionForFp32(trace.strings[name]);
    work.for_fp32 = std::max(work.for_fp32, precision->second);
  }

  PlacedCosts placed = {
      .host = std::vector<uint32_t>(tree.size(), kNoIndex),
      .device = std::vector<uint32_t>(launches.size(), kNoIndex)};
  for (const Work& work : works.all) {
    std::optional<Cost>& cost = events.costs[work.cost];
    if (!cost) {
      ++events.trace.anomalies[Anomaly::kCostUnknown];
    } else if (work.kernel != kNoIndex) {
      if (cost->precision == Precision::kFp32) cost->precision = work.for_fp32;
      placed.device[work.kernel] = work.cost;
    } else if (!work.uses_device) {
      placed.host[tree[work.doer].counts_as] = work.cost;
    }
  }
  CoverParts(works, launches, events, placed);
  return placed;
}

}  // namespace stepscope::kineto
