#include "core/import/stepstats/step_stats.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/import/op_kind.h"
#include "core/import/stepstats/decoder.h"
#include "core/import/stepstats/labels.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/record.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/step.h"

namespace stepscope {
namespace {

using stepstats::EncodedLane;
using stepstats::kRecvTensor;
using stepstats::LaneRole;
using stepstats::Record;

uint32_t AddLane(const Lane& lane, Step& step) {
  step.lanes.push_back(lane);
  return static_cast<uint32_t>(step.lanes.size() - 1);
}

// Sets all that a deferred event lacks.
void Describe(const Record& record, const stepstats::ExecutorLabel& label,
              Event& event) {
  event.kind = KindOfOpType(label.type);
  event.type = label.type;
  event.inputs = label.inputs;
  event.first_output = record.first_output;
  event.output_count = record.output_count;
  event.memory = record.memory;
}

void DescribeTransfer(const Record& record, Event& event, Step& step) {
  const stepstats::TransferLabel label =
      stepstats::ParseTransferLabel(record.label);
  event.type = kRecvTensor;
  event.kind = OpKind::kCommunication;
  event.detail = static_cast<uint32_t>(step.details.size());
  step.details.push_back(
      {.source_device =
           label.source_device.empty() ? "unknown" : label.source_device,
       .transfer_bytes =
           record.requested_bytes > 0 ? record.requested_bytes : label.bytes});
}

}  // namespace

absl::Status StepStatsImporter::Import(std::span<const std::string_view> parts,
                                       Step& step) {
  Start(step);
  RETURN_IF_ERROR(stepstats::ListLanes(parts, limits_, lanes_));
  size_t records = 0;
  for (const EncodedLane& lane : lanes_) records += lane.records;
  step.events.reserve(records);  // Growing by doubling would hold them twice.
  return Finish(step);
}

absl::Status StepStatsImporter::ImportScattered(Pieces pieces, Step& step) {
  Start(step);
  if (stepstats::ListScatteredLanes(pieces, limits_, step, lanes_) &&
      Finish(step).ok()) {
    return absl::OkStatus();
  }
  joined_ = PieceReader(pieces).Join();
  return Import(joined_, step);
}

void StepStatsImporter::Start(Step& step) {
  step.Clear();
  step.complete = [max_nesting = limits_.max_nesting](Step& owner,
                                                      Event& event) {
    Record record;
    RETURN_IF_ERROR(stepstats::DecodeSkimmed(event.deferred_source, max_nesting,
                                             owner, record));
    Describe(record, stepstats::ParseExecutorLabel(record.label), event);
    return absl::OkStatus();
  };
  allocators_.Clear();
  host_threads_.Clear();
  report_.Clear();
  tracers_.Clear();
}

absl::Status StepStatsImporter::Finish(Step& step) {
  if (absl::Status status = ImportLanes(step); !status.ok()) {
    step.Clear();
    return status;
  }
  host_threads_.Finish(step);
  tracers_.Finish(step);
  allocators_.Finish(step.allocator_peaks);
  return absl::OkStatus();
}

absl::Status StepStatsImporter::ImportLanes(Step& step) {
  bool has_executors = false;
  bool has_streams = false;
  for (const EncodedLane& lane : lanes_) {
    has_executors |= lane.name.role == LaneRole::kExecutor;
    has_streams |= TimesDeviceWork(lane.name.role);
  }
  for (const EncodedLane& lane : lanes_) {
    report_.SetDevice(lane.name.text);
    switch (lane.name.role) {
      case LaneRole::kExecutor:
        RETURN_IF_ERROR(ImportExecutor(lane, has_streams, step));
        break;
      case LaneRole::kHostThreads:
        RETURN_IF_ERROR(ImportHostThreads(lane, has_executors, step));
        break;
      default:
        RETURN_IF_ERROR(ImportTracer(lane, step));
    }
  }
  return absl::OkStatus();
}

absl::Status StepStatsImporter::ImportExecutor(const EncodedLane& lane,
                                               bool has_streams, Step& step) {
  const uint32_t index =
      AddLane({.device = lane.name.text, .task = lane.name.task}, step);
  if (lane.name.IsAccelerator()) {
    tracers_.AddExecutor(lane.name, index);
    if (has_streams) {
      step.lanes[index].launches = true;
    } else {
      step.lanes[index].side = Side::kDevice;
      step.anomalies[Anomaly::kLaunchTimesAsDevice] = 1;
    }
  }
  return DecodeRecords(
      lane, limits_, step, allocators_,
      [&](const Record& record) { AddExecutorRecord(record, index, step); },
      mode_ == Mode::kDeferred ? index : kNoIndex);
}

[[gnu::flatten]] void StepStatsImporter::AddExecutorRecord(const Record& record,
                                                           uint32_t lane,
                                                           Step& step) {
  const stepstats::ExecutorLabel label =
      stepstats::ParseExecutorLabel(record.label);
  const bool is_transfer = label.type.empty() && record.name == kRecvTensor;
  const bool is_admitted = step.Admit(record.duration_ps);
  const bool report_differs = is_transfer || record.from_nanos || !is_admitted;
  if (report_differs) report_.Add(record, lane, step);
  if (!is_admitted) return;

  // Filled in place: copying a temporary would wait for its stores.
  Event& event = step.events.emplace_back();
  event.start_ps = record.start_ps;
  event.duration_ps = static_cast<int64_t>(record.duration_ps);
  event.lane = lane;
  event.scope = report_differs ? Scope::kTables : Scope::kTablesAndReport;
  event.name = record.name;
  event.has_memory = true;
  Describe(record, label, event);
  if (is_transfer) DescribeTransfer(record, event, step);
}

absl::Status StepStatsImporter::ImportHostThreads(const EncodedLane& lane,
                                                  bool has_executors,
                                                  Step& step) {
  return DecodeRecords(lane, limits_, step, allocators_,
                       [&](const Record& record) {
                         // The executors' records are the same ops, in full.
                         if (has_executors) return;
                         host_threads_.Add(lane.name, record);
                       });
}

absl::Status StepStatsImporter::ImportTracer(const EncodedLane& lane,
                                             Step& step) {
  const uint32_t index = AddLane({.side = Side::kDevice}, step);
  tracers_.StartLane(lane.name, index);
  return DecodeRecords(lane, limits_, step, allocators_,
                       [&](const Record& record) {
                         report_.Add(record, index, step);
                         if (TimesDeviceWork(lane.name.role)) {
                           tracers_.Add(record);
                         } else if (lane.name.role == LaneRole::kSync) {
                           ++step.anomalies[Anomaly::kRuntimeEventsSkipped];
                         }
                       });
}

}  // namespace stepscope
