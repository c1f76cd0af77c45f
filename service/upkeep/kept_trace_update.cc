#include "service/upkeep/kept_trace_update.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/trace_choice.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/record/step_record.h"
#include "service/tables/calendar.h"
#include "service/tables/op_times.h"

namespace stepscope {

void KeptTraceUpdate::Add(const Record& record, std::string_view events) {
  worker_id_ = record.worker_id;
  days_[WindowStart(Level::kDay, record.key.time_us)].push_back(
      {.head = KeptTrace::HeadOf(record), .record = &record, .events = events});
}

absl::Status KeptTraceUpdate::Read(Transaction& transaction, int64_t run_id) {
  for (auto& [day_us, traces] : days_) {
    RETURN_IF_ERROR(ForEachKeptTrace(
        transaction, run_id, worker_id_, {day_us, day_us + kUsPerDay},
        [&](KeptTrace stored) {
          std::string op_times(std::exchange(stored.op_times, {}));
          traces.push_back({.head = stored, .op_times = std::move(op_times)});
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> KeptTraceUpdate::Merge(const Catalog& catalog) {
  using Detail = OfferedTrace::Detail;
  size_t bytes = 0;
  StepRecord step;
  for (auto& [day_us, traces] : days_) {
    std::ranges::sort(traces, {}, [](const Trace& trace) {
      return std::tie(trace.head.time_us, trace.head.number, trace.head.serial);
    });
    std::vector<OfferedTrace> offered;
    offered.reserve(traces.size());
    for (const Trace& trace : traces) {
      const KeptTrace& head = trace.head;
      const bool has_ops = trace.record != nullptr || !trace.op_times.empty();
      offered.push_back({{head.time_us, head.number,
                          static_cast<double>(head.duration_ps) / kPsPerUs},
                         has_ops ? Detail::kOps : Detail::kDuration});
    }
    ChooseTraces(offered);

    std::vector<Trace> kept;
    for (size_t i = 0; i < traces.size(); ++i) {
      if (offered[i].detail == Detail::kNothing) continue;
      Trace& trace = traces[i];
      std::string& op_times =
          kept.emplace_back(Trace{.head = trace.head}).op_times;
      if (offered[i].detail != Detail::kOps) continue;
      if (trace.record == nullptr) {
        op_times = std::move(trace.op_times);
      } else {
        step.figures = *trace.record->figures;
        RETURN_IF_ERROR(step.DecodeEvents(trace.events, catalog));
        op_times = EncodeOpTimes(step, catalog);
      }
      bytes += op_times.size();
    }
    traces = std::move(kept);
  }
  return bytes;
}

void KeptTraceUpdate::Write(Transaction& transaction, int64_t run_id) const {
  for (const auto& [day_us, traces] : days_) {
    std::vector<KeptTrace> kept;
    kept.reserve(traces.size());
    for (const Trace& trace : traces)
      kept.emplace_back(trace.head).op_times = trace.op_times;
    PutKeptTraces(transaction, run_id, worker_id_, kept);
  }
}

}  // namespace stepscope
