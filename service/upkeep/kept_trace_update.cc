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
      {KeptTrace::HeadOf(record), &record, events});
}

absl::Status KeptTraceUpdate::Read(Transaction& transaction, int64_t run_id) {
  for (auto& [day_us, traces] : days_) {
    RETURN_IF_ERROR(ForEachKeptTrace(transaction, run_id, worker_id_,
                                     {day_us, day_us + kUsPerDay},
                                     [&](const KeptTrace& stored) {
                                       traces.push_back({.kept = stored});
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
      return std::tie(trace.kept.time_us, trace.kept.number, trace.kept.serial);
    });
    std::vector<OfferedTrace> offered;
    offered.reserve(traces.size());
    for (const Trace& trace : traces) {
      const KeptTrace& head = trace.kept;
      const bool has_ops = trace.record != nullptr || !head.op_times.empty();
      offered.push_back({{head.time_us, head.number,
                          static_cast<double>(head.duration_ps) / kPsPerUs},
                         has_ops ? Detail::kOps : Detail::kDuration});
    }
    ChooseTraces(offered);

    std::vector<KeptTrace>& chosen = chosen_.emplace_back();
    for (size_t i = 0; i < traces.size(); ++i) {
      if (offered[i].detail == Detail::kNothing) continue;
      auto& [kept, record, events] = traces[i];
      if (offered[i].detail != Detail::kOps) {
        kept.op_times = std::string();
      } else if (record != nullptr) {
        step.figures = *record->figures;
        RETURN_IF_ERROR(step.DecodeEvents(events, catalog));
        kept.op_times = EncodeOpTimes(step, catalog);
      }
      bytes += kept.op_times.size();
      chosen.push_back(std::move(kept));
    }
  }
  days_.clear();
  return bytes;
}

void KeptTraceUpdate::Write(Transaction& transaction, int64_t run_id) const {
  for (const std::vector<KeptTrace>& day : chosen_)
    PutKeptTraces(transaction, run_id, worker_id_, day);
}

}  // namespace stepscope
