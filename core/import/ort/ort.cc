#include "core/import/ort/ort.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/span_time.h"
#include "core/import/json/value.h"
#include "core/import/limits.h"
#include "core/import/ort/tensors.h"
#include "core/import/trace/overruns.h"
#include "core/import/trace/trace.h"
#include "core/import/trace/unrecorded.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

constexpr std::string_view kNodeSuffix = "_kernel_time";
// ONNX Runtime stops recording at this many events.
constexpr uint64_t kMostRecorded = 1'000'000;

OpKind NodeKind(std::string_view type) {
  if (type == "MemcpyToHost" || type == "MemcpyFromHost") return OpKind::kCopy;
  const bool communicates = type == "AllReduce" || type == "AllGather" ||
                            type == "AllToAll" || type.starts_with("Nccl");
  return communicates ? OpKind::kCommunication : OpKind::kCompute;
}

// Their nodes return before the work is done.
bool RunsOnGpu(std::string_view provider) {
  constexpr std::string_view kProviders[] = {
      "CUDA",     "Tensorrt", "NvTensorRTRTX", "ROCM",
      "MIGraphX", "Dml",      "WebGpu",        "CANN"};
  return std::ranges::find(kProviders,
                           absl::StripSuffix(provider, "ExecutionProvider")) !=
         std::end(kProviders);
}

// Empty for a kernel.
std::string_view CopyType(std::string_view name) {
  if (absl::StartsWithIgnoreCase(name, "Memset")) return "Memset";
  if (!absl::StartsWithIgnoreCase(name, "Memcpy")) return {};
  if (name.ends_with("HostToDevice")) return "MemcpyHToD";
  if (name.ends_with("DeviceToHost")) return "MemcpyDToH";
  if (name.ends_with("DeviceToDevice")) return "MemcpyDToD";
  return "Memcpy";
}

// From "grid_x", "grid_y" and "grid_z", or the like.
std::optional<std::array<uint32_t, 3>> Triple(json::Value args,
                                              std::string_view prefix) {
  const auto x = args[absl::StrCat(prefix, "_x")].Uint32();
  const auto y = args[absl::StrCat(prefix, "_y")].Uint32();
  const auto z = args[absl::StrCat(prefix, "_z")].Uint32();
  if (!x || !y || !z) return std::nullopt;
  return std::array{*x, *y, *z};
}

// Finds which event of a group began last, at or before some time.
class LatestStart {
 public:
  void Add(uint32_t group, absl::int128 start_ps, uint32_t event) {
    entries_.push_back({{group, start_ps}, event});
  }
  void Sort() { std::ranges::stable_sort(entries_, {}, &Entry::first); }

  uint32_t Find(uint32_t group, absl::int128 time_ps) const {
    const auto after = std::ranges::upper_bound(entries_, Key(group, time_ps),
                                                {}, &Entry::first);
    if (after == entries_.begin()) return kNoIndex;
    const auto& [key, event] = *std::prev(after);
    return key.first == group ? event : kNoIndex;
  }

 private:
  using Key = std::pair<uint32_t, absl::int128>;
  using Entry = std::pair<Key, uint32_t>;

  std::vector<Entry> entries_;
};

// Its keys view the text.
class Reader {
 public:
  void Add(const json::ChromeEvent& event) {
    if (!event.is_span()) return;
    const bool is_kernel = event.category == "Kernel";
    if (!is_kernel) ++host_events_;
    const bool is_run =
        event.category == "Session" && event.name == "model_run";
    const bool is_node =
        event.category == "Node" && event.name.ends_with(kNodeSuffix);
    if (!is_kernel && !is_run && !is_node) {
      ++trace_.anomalies[Anomaly::kRuntimeEventsSkipped];
      return;
    }
    const std::optional<json::SpanTime> time =
        json::AdmitSpan(event, trace_.anomalies);
    if (!time) return;
    const Span span = {
        .start_ps = time->start_ps,
        .duration_ps = time->duration_ps,
        .lane = is_kernel ? LaneOf(Side::kDevice, event.args["stream"].text())
                          : LaneOf(Side::kHost, event.tid)};
    if (is_run) runs_.push_back(span);
    if (is_node) AddNode(event, span);
    if (is_kernel) AddKernel(event, span);
  }

  Anomalies& anomalies() { return trace_.anomalies; }
  uint64_t kept() const {
    return runs_.size() + trace_.spans.size() + kernels_.size();
  }

  Trace Finish() && {
    if (host_events_ >= kMostRecorded)
      ++trace_.anomalies[Anomaly::kTraceIncomplete];
    MarkRuns();
    if (uses_gpu_ && kernels_.empty()) MarkDeviceNotRecorded(trace_);
    LinkKernels();
    CutOverruns(trace_, [](uint32_t span) { return span; });
    return std::move(trace_);
  }

 private:
  struct Kernel {
    Span span;
    StringId node = 0;
  };

  uint32_t LaneOf(Side side, std::string_view id) {
    const auto [lane, is_new] =
        lanes_.try_emplace(std::pair(side, id), trace_.lanes.size());
    if (is_new) {
      trace_.lanes.push_back(
          {.side = side,
           .device = trace_.strings.Intern(
               side == Side::kHost ? "/device:CPU:0" : "/device:GPU:0"),
           .name = trace_.strings.Intern(
               absl::StrCat(side == Side::kHost ? "thread " : "stream ", id))});
    }
    return lane->second;
  }

  StringId NodeName(std::string_view event_name) {
    return trace_.strings.Intern(absl::StripSuffix(event_name, kNodeSuffix));
  }

  void AddNode(const json::ChromeEvent& event, Span span) {
    const std::string_view type = event.args["op_name"].text();
    const std::string_view provider = event.args["provider"].text();
    uses_gpu_ = uses_gpu_ || RunsOnGpu(provider);
    TraceOp op = {.name = NodeName(event.name),
                  .type = trace_.strings.Intern(type),
                  .kind = NodeKind(type),
                  .outputs = ort::ReadTensors(event.args["output_type_shape"])};
    const std::vector<TraceOutput> inputs =
        ort::ReadTensors(event.args["input_type_shape"]);
    if (!inputs.empty()) {
      span.call = trace_.InternCall(
          {.input_shapes = trace_.strings.Intern(ShapesText(inputs))});
    }
    if (ort::IsHeavy(type) && !op.outputs.empty()) {
      const std::optional<Cost> cost = ort::CostOf(type, inputs, op.outputs);
      // On another provider the node may only launch the work.
      if (!cost) {
        ++trace_.anomalies[Anomaly::kCostUnknown];
      } else if (provider == "CPUExecutionProvider") {
        op.cost = cost;
      } else {
        launched_costs_[trace_.spans.size()] = *cost;
      }
    }
    span.op = trace_.ops.Intern(op);
    trace_.spans.push_back(span);
  }

  void AddKernel(const json::ChromeEvent& event, Span span) {
    TraceOp op = {.name = trace_.strings.Intern(event.name)};
    if (const std::string_view copy = CopyType(event.name); !copy.empty()) {
      op.type = trace_.strings.Intern(copy);
      op.kind = OpKind::kCopy;
    } else {
      op.type = trace_.strings.Intern(event.args["op_name"].text());
      if (event.name.starts_with("nccl")) op.kind = OpKind::kCommunication;
      op.kernel = op.name;
      op.launch = {.grid = Triple(event.args, "grid"),
                   .block = Triple(event.args, "block")};
    }
    span.op = trace_.ops.Intern(op);
    kernels_.push_back({span, NodeName(event.args["parent_name"].text())});
  }

  // Threads may run one session at once, so a node's run is its own thread's.
  void MarkRuns() {
    std::ranges::stable_sort(runs_, {}, &Span::start_ps);
    LatestStart runs;
    for (const Span& run : runs_) {
      runs.Add(run.lane, run.start_ps, trace_.markers.size());
      trace_.markers.push_back(
          {.start_ps = run.start_ps, .end_ps = run.start_ps + run.duration_ps});
    }
    runs.Sort();
    for (Span& node : trace_.spans) {
      const uint32_t run = runs.Find(node.lane, node.start_ps);
      if (run != kNoIndex && node.start_ps <= trace_.markers[run].end_ps)
        node.marker = run;
    }
  }

  void LinkKernels() {
    if (kernels_.empty()) return;
    LatestStart nodes;
    for (uint32_t i = 0; i < trace_.spans.size(); ++i) {
      const Span& node = trace_.spans[i];
      nodes.Add(trace_.ops[node.op].name, node.start_ps, i);
    }
    nodes.Sort();
    for (auto [span, name] : kernels_) {
      const uint32_t node = nodes.Find(name, span.start_ps);
      if (node != kNoIndex) {
        span.marker = trace_.spans[node].marker;
        span.launch = trace_.spans[node].launch = node + 1;
      }
      TraceOp op = trace_.ops[span.op];
      if (name != 0 && op.kind != OpKind::kCopy) {
        op.name = name;
        if (node != kNoIndex) {
          op.type = trace_.ops[trace_.spans[node].op].type;
          span.execution = node + 1;
          span.call = trace_.spans[node].call;
        }
        if (auto cost = launched_costs_.extract(node)) op.cost = cost.mapped();
        span.op = trace_.ops.Intern(op);
      }
      trace_.spans.push_back(span);
    }
  }

  Trace trace_;  // Its spans are the nodes, until Finish.
  std::vector<Span> runs_;
  std::deque<Kernel> kernels_;
  absl::flat_hash_map<uint32_t, Cost> launched_costs_;  // By node.
  absl::flat_hash_map<std::pair<Side, std::string_view>, uint32_t> lanes_;
  uint64_t host_events_ = 0;
  bool uses_gpu_ = false;
};

}  // namespace

absl::StatusOr<Trace> ReadOnnxRuntime(std::string json,
                                      const ImportLimits& limits) {
  Reader reader;
  RETURN_IF_ERROR(json::ReadChromeTrace(
      json, limits, reader.anomalies(), [&](const json::ChromeEvent& event) {
        reader.Add(event);
        return CheckTraceEvents(reader.kept(), limits);
      }));
  return std::move(reader).Finish();
}

}  // namespace stepscope
