#ifndef STEPSCOPE_CORE_VIEWS_AGGREGATE_H_
#define STEPSCOPE_CORE_VIEWS_AGGREGATE_H_

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/cost/graph.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/stats/stat.h"
#include "core/stats/stats_calculator.h"

namespace stepscope {

namespace v1 {
class DeviceProperties;
}  // namespace v1

// All that is known about the steps that a selector picks: a view's input.
struct Aggregate {
  Catalog catalog;
  StatsCalculator stats;
  Graph graph;
  // The newest description among the selected workers; null if none gave one.
  std::shared_ptr<const v1::DeviceProperties> device;
  // Whether the selected workers describe different hardware.
  bool mixed_devices = false;
  // The step times of the workers' first steps, if `stats` includes them.
  Stat warmup_step_ps;
};

// The op's type, or else the graph's. Empty if neither has one.
inline std::string_view TypeOf(const Op& op, const Graph& graph) {
  return op.type.empty() ? graph.TypeOf(op.name) : op.type;
}

// Calls its argument with each selected worker's own aggregate, by run and
// name. That reads and decodes a calculator for each, so only views that show
// workers ask for it. An aggregate lasts only for its call.
using WorkerVisitor = absl::FunctionRef<void(
    std::string_view run, std::string_view worker, const Aggregate& aggregate)>;
using WorkerAggregates = absl::FunctionRef<absl::Status(WorkerVisitor)>;

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_AGGREGATE_H_
