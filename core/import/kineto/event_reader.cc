#include "core/import/kineto/event_reader.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/cost/torch_cost.h"
#include "core/import/accelerator_names.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/span_time.h"
#include "core/import/json/value.h"
#include "core/import/kineto/collective_args.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/names.h"
#include "core/import/tf_labels.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/collective.h"
#include "core/model/op.h"

namespace stepscope::kineto {
namespace {

// Up to 2021 some keys had another case.
json::Value Either(json::Value args, std::string_view key,
                   std::string_view old_key) {
  const json::Value value = args[key];
  return value.exists() ? value : args[old_key];
}

int64_t ExternalId(json::Value args) {
  return Either(args, "External id", "external id").Integer().value_or(kNoId);
}

std::optional<std::array<uint32_t, 3>> Triple(json::Value array) {
  std::array<uint32_t, 3> sizes{};
  size_t count = 0;
  for (const json::Value element : array) {
    const std::optional<uint32_t> size = element.Uint32();
    if (!size || count == sizes.size()) return std::nullopt;
    sizes[count++] = *size;
  }
  if (count != sizes.size()) return std::nullopt;
  return sizes;
}

// As Python prints a list of lists. An argument may be a list of tensors, one
// for each of a model's weights, and then only the first few are given.
void AppendShapes(json::Value list, int depth, std::string& text) {
  constexpr int kMostTensors = 4;
  text += '[';
  for (int count = 0; const json::Value item : list) {
    if (count++ > 0) text += ", ";
    if (!item.text().empty() || depth == 2) {
      text += item.text();
    } else if (depth == 1 && count > kMostTensors) {
      text += "...";
      break;
    } else {
      AppendShapes(item, depth + 1, text);
    }
  }
  text += ']';
}

constexpr int64_t kCpuDeviceType = 0;

// By c10::DeviceType.
std::string AllocatorName(int64_t type, int64_t index) {
  switch (type) {
    case kCpuDeviceType:
      return "cpu";
    case 1:
      return absl::StrCat("cuda:", index);
    case 6:
      return absl::StrCat("hip:", index);
    case 12:
      return absl::StrCat("xpu:", index);
    default:
      return absl::StrCat("device_type_", type, ":", index);
  }
}

}  // namespace

void EventReader::AddSpan(const json::ChromeEvent& event, Category category) {
  if (category == Category::kWholeTrace) return;
  if (category > Category::kFrame) {
    ++trace().anomalies[Anomaly::kRuntimeEventsSkipped];
    return;
  }
  const std::optional<json::SpanTime> time =
      json::AdmitSpan(event, trace().anomalies);
  if (!time) return;
  if (accelerator_.empty()) accelerator_ = AcceleratorOf(event.category);
  if (category <= Category::kCall) {
    AddHost(event, category, time->start_ps, time->duration_ps);
  } else if (category == Category::kFrame) {
    frames_.Add(event.name,
                {time->start_ps, time->duration_ps, HostLane(event)}, events_);
  } else if (category == Category::kOverhead) {
    events_.overhead.push_back({time->start_ps, time->duration_ps});
  } else {
    AddDevice(event, category, time->start_ps, time->duration_ps);
  }
}

Events EventReader::Finish() && {
  for (const auto& [lane, id] : device_ids_) {
    trace().lanes[lane].device = trace().strings.Intern(absl::StrCat(
        "/device:", accelerator_.empty() ? "GPU" : accelerator_, ":", id));
  }
  return std::move(events_);
}

std::optional<int64_t> EventReader::first_device() const {
  if (device_ids_.empty()) return std::nullopt;
  return std::ranges::min(device_ids_, {}, &DeviceId::id).id;
}

void EventReader::AddHost(const json::ChromeEvent& event, Category category,
                          absl::int128 start_ps, int64_t duration_ps) {
  const Named named = NamedOf(category, event);
  has_ops_ |= category >= Category::kOp;
  has_launches_ =
      has_launches_ || (category == Category::kCall && IsLaunch(event.name));
  HostEvent& host = events_.host.emplace_back(
      HostEvent{.start_ps = start_ps,
                .duration_ps = duration_ps,
                .id = category == Category::kCall
                          ? event.args["correlation"].Integer().value_or(kNoId)
                          : ExternalId(event.args),
                .lane = HostLane(event),
                .op = named.op,
                .category = category});
  if (category == Category::kMarker) {
    trace().markers.push_back({.start_ps = start_ps,
                               .end_ps = host.end_ps(),
                               .number = StepNumber(event.name)});
  }
  if (category == Category::kMarker || category == Category::kCall) return;
  // Kineto writes this only as false.
  host.is_unfinished =
      category == Category::kAnnotation && event.args["finished"].exists();
  if (named.communicates) host.collective = AddCollective(event);
  // A node without a number, or an op without a node, may have -1.
  if (const auto number = event.args["Sequence number"].Integer();
      number >= 0) {
    host.sequence = *number % UINT32_MAX + 1;
    host.forward_thread = event.args["Fwd thread id"].Uint32().value_or(0);
  }
  const json::Value shapes = Either(event.args, "Input Dims", "Input dims");
  if (shapes.begin() == shapes.end()) return;
  host.input_shapes = ShapesOf(shapes);
  if (named.rule != nullptr) {
    ReadArguments(shapes, event.args);
    host.cost = events_.costs.size();
    events_.costs.push_back(TorchCost(*named.rule, arguments_));
  }
}

StringId EventReader::ShapesOf(json::Value shapes) {
  shapes_text_.clear();
  AppendShapes(shapes, /*depth=*/0, shapes_text_);
  return trace().strings.Intern(shapes_text_);
}

void EventReader::AddDevice(const json::ChromeEvent& event, Category category,
                            absl::int128 start_ps, int64_t duration_ps) {
  const json::Value args = event.args;
  uint32_t op = NamedOf(category, event).op;
  uint32_t collective = kNoIndex;
  if (category == Category::kKernel) {
    TraceOp launched = trace().ops[op];
    // Kineto adds static and dynamic shared memory together, so neither is
    // known.
    launched.launch = {
        .grid = Triple(args["grid"]),
        .block = Triple(args["block"]),
        .registers_per_thread = args["registers per thread"].Uint32()};
    if (args["Collective name"].exists()) {
      launched.kind = OpKind::kCommunication;
      collective = AddCollective(event);
    }
    op = trace().ops.Intern(launched);
  }
  const int64_t correlation = args["correlation"].Integer().value_or(kNoId);
  const int64_t external_id = ExternalId(args);
  events_.device.push_back(
      {.start_ps = start_ps,
       .duration_ps = duration_ps,
       .correlation = correlation,
       // In 2022 and 2023 it repeats the correlation, and names no op.
       .external_id = external_id == correlation ? kNoId : external_id,
       .lane = DeviceLane(event),
       .op = op,
       .collective = collective,
       .category = category});
}

uint32_t EventReader::AddCollective(const json::ChromeEvent& event) {
  std::optional<Collective> collective = ReadCollective(event.name, event.args);
  if (!collective) return kNoIndex;
  events_.collectives.push_back(*std::move(collective));
  return events_.collectives.size() - 1;
}

void EventReader::AddMemory(const json::ChromeEvent& event) {
  const std::optional<absl::int128> time_ps = event.start_us.MicrosAsPs();
  const std::optional<int64_t> bytes = event.args["Bytes"].Integer();
  if (!time_ps || !bytes || *bytes < -kMaxBytes || *bytes > kMaxBytes) {
    ++trace().anomalies[Anomaly::kUnreadableEvent];
    return;
  }
  const int64_t type = event.args["Device Type"].Integer().value_or(0);
  const int64_t index = event.args["Device Id"].Integer().value_or(0);
  const auto [allocator, is_new] = allocators_.try_emplace({type, index});
  if (is_new)
    allocator->second = trace().strings.Intern(AllocatorName(type, index));
  MemoryEvent& memory =
      events_.memory.emplace_back(MemoryEvent{.time_ps = *time_ps,
                                              .bytes = *bytes,
                                              .lane = HostLane(event),
                                              .allocator = allocator->second});
  // The CPU's total misses whatever is released between two traces of a job,
  // so it rises with each.
  if (type == kCpuDeviceType) {
    memory.address = event.args["Addr"].Integer().value_or(0);
  } else {
    memory.total_bytes = event.args["Total Allocated"].Integer();
  }
}

EventReader::Named EventReader::NamedOf(Category category,
                                        const json::ChromeEvent& event) {
  const std::string_view name = event.name;
  if (const auto found = named_.find({category, name}); found != named_.end())
    return found->second;
  TraceOp op = MakeOp(category, name);
  if (event.category == kCollectiveCategory) op.kind = OpKind::kCommunication;
  return named_[{category, trace().strings[op.name]}] = {
             .op = trace().ops.Intern(op),
             .rule = FindTorchRule(name),
             .communicates = op.kind == OpKind::kCommunication};
}

TraceOp EventReader::MakeOp(Category category, std::string_view name) {
  StringTable& strings = trace().strings;
  TraceOp op = {.name = strings.Intern(name)};
  if (category == Category::kKernel) {
    op.type = strings.Intern(KernelType(name));
    if (IsCollectiveKernel(name)) op.kind = OpKind::kCommunication;
    op.kernel = op.name;
  } else if (category == Category::kCopy || category == Category::kMemset) {
    op.type = strings.Intern(category == Category::kCopy ? CopyType(name)
                                                         : tf::kMemset);
    op.kind = OpKind::kCopy;
  } else {
    op.type = strings.Intern(HostType(name));
    op.kind = HostKind(name);
    // PyTorch records collectives and data loading as ranges too.
    if (category == Category::kAnnotation && op.kind == OpKind::kCompute)
      op.role = OpRole::kAnnotation;
  }
  return op;
}

void EventReader::ReadArguments(json::Value shapes, json::Value args) {
  arguments_.clear();
  for (const json::Value shape : shapes) {
    TorchDims& dims = arguments_.emplace_back().dims;
    for (const json::Value size : shape)
      dims.push_back(size.Integer().value_or(-1));
  }
  const auto fill = [this](json::Value texts,
                           std::string_view TorchArgument::* field) {
    size_t i = 0;
    for (const json::Value text : texts) {
      if (i < arguments_.size()) arguments_[i++].*field = text.text();
    }
  };
  fill(args["Input type"], &TorchArgument::type);
  fill(args["Concrete Inputs"], &TorchArgument::value);
}

// Old traces have the word in the id: "stream 7".
StringId EventReader::LaneName(std::string_view word, std::string_view id) {
  return trace().strings.Intern(
      absl::StrCat(word, absl::StripPrefix(id, word)));
}

uint32_t EventReader::HostLane(const json::ChromeEvent& event) {
  const auto found = host_lanes_.find({event.pid, event.tid});
  if (found != host_lanes_.end()) return found->second;
  trace().lanes.push_back({.device = trace().strings.Intern("/device:CPU:0"),
                           .name = LaneName("thread ", event.tid)});
  return host_lanes_[{Keep(event.pid), Keep(event.tid)}] =
             trace().lanes.size() - 1;
}

uint32_t EventReader::DeviceLane(const json::ChromeEvent& event) {
  json::Value device = event.args["device"];
  // A merger may have put a label in front.
  const json::Token pid = {.text = event.pid.substr(event.pid.rfind(' ') + 1)};
  if (!device.exists()) device = json::Value(pid);
  const auto found = device_lanes_.find({device.text(), event.tid});
  if (found != device_lanes_.end()) return found->second;
  const auto lane = static_cast<uint32_t>(trace().lanes.size());
  device_ids_.push_back({lane, device.Integer().value_or(0)});
  trace().lanes.push_back(
      {.side = Side::kDevice, .name = LaneName("stream ", event.tid)});
  return device_lanes_[{Keep(device.text()), Keep(event.tid)}] = lane;
}

}  // namespace stepscope::kineto
