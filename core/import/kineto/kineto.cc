// The tests hold this reader to the figures that other tools give for their own
// public traces. It differs from them on purpose in these ways:
//   - Idle time is measured over whole steps. TraceLens and
//     HolisticTraceAnalysis measure it from the first kernel to the last.
//   - The time for which a first kernel waits in its queue is unknown, where
//     TraceLens calls it idle: an idle GPU would have started it.
//   - Activation checkpointing's recomputation is compute. TraceLens can leave
//     it out, so that the communication beside it seems exposed.
//   - Times stay as recorded. HolisticTraceAnalysis rounds each event inwards
//     to whole microseconds, which takes 5% from short copies.
#include "core/import/kineto/kineto.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/calls.h"
#include "core/import/kineto/collectives.h"
#include "core/import/kineto/costs.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/frames.h"
#include "core/import/kineto/launches.h"
#include "core/import/kineto/losses.h"
#include "core/import/kineto/markers.h"
#include "core/import/kineto/memory.h"
#include "core/import/kineto/names.h"
#include "core/import/kineto/overhead.h"
#include "core/import/kineto/processes.h"
#include "core/import/limits.h"
#include "core/import/trace/gaps.h"
#include "core/import/trace/overruns.h"
#include "core/import/trace/step_marker.h"
#include "core/import/trace/trace.h"
#include "core/import/trace/unrecorded.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope {
namespace kineto {
namespace {

// The profiler waits for the device as it stops. That must neither lengthen the
// last step, nor make a step of the empty marker that the loop leaves open.
bool FollowsTheLastStep(const Node& node, const Trace& trace) {
  return !trace.markers.empty() &&
         node.start_ps >= trace.markers.back().end_ps &&
         node.category == Category::kCall && node.owner == kNoIndex;
}

// What has been worked out of a trace's nodes and device events.
struct Links {
  const CallTree& tree;
  std::vector<Launch> launches;  // By device event.
  PlacedCosts costs;
  std::vector<uint32_t> calls;  // By node.
};

void AddHostSpans(const Links& links, std::span<const MemoryUse> memory,
                  CollectiveSpans& collectives, Events& events) {
  Trace& trace = events.trace;
  const CallTree& tree = links.tree;
  const std::span<const uint32_t> costs = links.costs.host;
  std::vector<bool> is_cause(tree.size());
  for (const Launch& launch : links.launches) {
    if (launch.cause != kNoIndex) is_cause[tree[launch.cause].counts_as] = true;
  }
  const std::vector<OpRole> roles = FindCollectiveRoles(tree, events);
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if (node.category == Category::kMarker || node.counts_as != i) continue;
    Span& span =
        trace.spans.emplace_back(Span{.start_ps = node.start_ps,
                                      .duration_ps = node.duration_ps,
                                      .lane = node.lane,
                                      .op = node.op,
                                      .call = links.calls[i],
                                      .launch = is_cause[i] ? i + 1 : 0});
    const bool has_memory = !memory.empty() && node.category != Category::kCall;
    const OpRole role =
        FollowsTheLastStep(node, trace) ? OpRole::kBackground : roles[i];
    if (node.collective != kNoIndex && role == OpRole::kWork)
      collectives.AddHost(node);
    if (costs[i] == kNoIndex && !has_memory && role == OpRole::kWork) continue;
    TraceOp op = trace.ops[node.op];
    if (role != OpRole::kWork) op.role = role;
    if (costs[i] != kNoIndex) op.cost = events.costs[costs[i]];
    if (has_memory) op.memory = memory[i];
    span.op = trace.ops.Intern(op);
  }
}

// By node, whether it is charged with a kernel.
std::vector<bool> FindLaunchers(const CallTree& tree,
                                std::span<const Launch> launches,
                                const Events& events) {
  std::vector<bool> has_kernel(tree.size());
  for (uint32_t i = 0; i < launches.size(); ++i) {
    if (launches[i].op != kNoIndex &&
        events.device[i].category == Category::kKernel) {
      has_kernel[tree[launches[i].op].counts_as] = true;
    }
  }
  return has_kernel;
}

// Makes `op` part of the op that launched it: a kernel, or a memset that clears
// a buffer for one.
void Charge(const TraceOp& launcher, TraceOp& op) {
  op.kernel = op.name;
  op.name = launcher.name;
  op.type = launcher.type;
  if (launcher.kind == OpKind::kCommunication && op.kind == OpKind::kCompute)
    op.kind = OpKind::kCommunication;
}

void AddDeviceSpans(const Links& links, CollectiveSpans& collectives,
                    Events& events) {
  Trace& trace = events.trace;
  const CallTree& tree = links.tree;
  const std::span<const Launch> launches = links.launches;
  const std::span<const uint32_t> costs = links.costs.device;
  const std::vector<bool> has_kernel = FindLaunchers(tree, launches, events);
  const std::vector<bool> is_backlog = FindBacklog(tree, launches, events);
  const size_t first_span = trace.spans.size();
  std::vector<int64_t> correlations;  // Of the spans from that one on.
  for (uint32_t i = 0; i < launches.size(); ++i) {
    const DeviceEvent& event = events.device[i];
    const Launch launch = launches[i];
    Span span = {.start_ps = event.start_ps,
                 .duration_ps = event.duration_ps,
                 .lane = event.lane,
                 .op = event.op};
    if (is_backlog[i]) {
      trace.backlog.push_back(span);
      continue;
    }
    TraceOp op = trace.ops[event.op];
    if (launch.cause != kNoIndex) {
      span.marker = MarkerOrGapAt(tree[launch.cause].start_ps, trace);
      span.call = links.calls[launch.cause];
      span.launch = tree[launch.cause].counts_as + 1;
    }
    if (event.category == Category::kUnknown) {
      op = {.name = op.name, .role = OpRole::kUnrecorded};
      ++AnomaliesOf(trace.MarkerAt(span.start_ps),
                    trace)[Anomaly::kUnknownDeviceEvents];
    } else if (launch.op != kNoIndex && event.category != Category::kCopy &&
               has_kernel[tree[launch.op].counts_as]) {
      const uint32_t launcher = tree[launch.op].counts_as;
      Charge(trace.ops[tree[launcher].op], op);
      if (costs[i] != kNoIndex) op.cost = events.costs[costs[i]];
      span.execution = launcher + 1;
      span.call = links.calls[launcher];
    }
    span.op = trace.ops.Intern(op);
    trace.spans.push_back(span);
    if (op.kind == OpKind::kCommunication) collectives.AddKernel(event, launch);
    correlations.push_back(event.correlation);
  }
  CutOverruns(trace, [&](uint32_t i) { return correlations[i - first_span]; });
}

Trace Link(Events events) {
  Trace& trace = events.trace;
  const CallTree tree = BuildCallTree(std::move(events.host), trace.ops);
  Links links = {.tree = tree, .launches = FindLaunches(events.device, tree)};
  const bool lacks_device =
      events.device.empty() && UsesAccelerator(tree, events);
  // A job on the CPU lists the GPUs of its machine too.
  if (events.device.empty() && !lacks_device) trace.origin.device.clear();
  links.costs = PlaceCosts(tree, links.launches, events);
  links.calls = FindCalls(tree, events);
  Memory memory = AccountMemory(std::move(events.memory), tree);
  trace.memory_levels = std::move(memory.levels);
  CollectiveSpans collectives(tree, events);
  AddHostSpans(links, memory.uses, collectives, events);
  AddDeviceSpans(links, collectives, events);
  AddOverheadSpans(tree, events);
  MarkLosses(tree, links.launches, events);
  if (lacks_device) MarkDeviceNotRecorded(trace);
  AddFrameSpans(tree, events);
  return std::move(trace);
}

}  // namespace
}  // namespace kineto

absl::StatusOr<std::vector<Trace>> ReadKineto(std::string json,
                                              const ImportLimits& limits,
                                              const StepMarker& step_marker,
                                              const MoreText& more) {
  ASSIGN_OR_RETURN(
      std::deque<kineto::Events> processes,
      kineto::ReadProcesses(std::move(json), limits, step_marker, more));
  std::vector<Trace> traces;
  for (; !processes.empty(); processes.pop_front()) {
    kineto::Events& events = processes.front();
    if (!step_marker.empty()) {
      if (events.trace.markers.empty()) return step_marker.NotFound();
      kineto::KeepOutermostMarkers(events.trace);
    }
    if (events.trace.markers.empty()) kineto::InferMarkers(events);
    events.trace.SortMarkers();
    kineto::CutUnfinishedRanges(events);
    traces.push_back(kineto::Link(std::move(events)));
  }
  return traces;
}

}  // namespace stepscope
