#include "core/import/trace/trace.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/base/fingerprint.h"
#include "core/base/limit_error.h"

namespace stepscope {

StringId StringTable::Intern(std::string_view text) {
  if (const auto found = ids_.find(text); found != ids_.end())
    return found->second;
  const auto id = static_cast<StringId>(strings_.size());
  ids_.emplace(strings_.emplace_back(text), id);
  return id;
}

uint32_t TraceOps::Intern(const TraceOp& op) {
  const auto [id, added] = ids_.try_emplace(Fingerprint(op), ops_.size());
  if (added) ops_.push_back(op);
  return id->second;
}

uint32_t Trace::InternCall(const OpCall& call) {
  if (call.empty()) return 0;
  const auto [id, added] =
      call_ids.try_emplace(Fingerprint(call), calls.size());
  if (added) calls.push_back(call);
  return id->second;
}

void Trace::SortMarkers() {
  std::ranges::stable_sort(markers, {}, &Marker::start_ps);
}

uint32_t Trace::MarkerAt(absl::int128 time_ps) const {
  if (markers.empty()) return kNoIndex;
  const auto after =
      std::ranges::upper_bound(markers, time_ps, {}, &Marker::start_ps);
  return after == markers.begin()
             ? 0
             : static_cast<uint32_t>(after - markers.begin() - 1);
}

bool Trace::EnclosesAStep(absl::int128 start_ps, absl::int128 end_ps) const {
  const auto marker =
      std::ranges::lower_bound(markers, start_ps, {}, &Marker::start_ps);
  // With coarse clocks, a step's only child may be exactly as long as it.
  return marker != markers.end() && marker->end_ps <= end_ps &&
         marker->end_ps - marker->start_ps < end_ps - start_ps;
}

absl::Status CheckTraceEvents(uint64_t events, const ImportLimits& limits) {
  if (events <= limits.max_trace_events) return absl::OkStatus();
  return LimitError("the trace", limits.max_trace_events, "events",
                    "--max-trace-events");
}

}  // namespace stepscope
