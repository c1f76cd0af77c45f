#ifndef STEPSCOPE_CORE_IMPORT_JSON_SPAN_TIME_H_
#define STEPSCOPE_CORE_IMPORT_JSON_SPAN_TIME_H_

#include <cstdint>
#include <optional>

#include "absl/numeric/int128.h"
#include "core/import/json/chrome_trace.h"
#include "core/model/anomalies.h"
#include "core/step/step.h"

namespace stepscope::json {

struct SpanTime {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
};

// Nothing for an event that must be dropped, which `anomalies` then counts.
inline std::optional<SpanTime> AdmitSpan(const ChromeEvent& event,
                                         Anomalies& anomalies) {
  const std::optional<absl::int128> start_ps = event.start_us.MicrosAsPs();
  const std::optional<absl::int128> duration_ps =
      event.duration_us.MicrosAsPs();
  if (!start_ps || !duration_ps || event.name.empty()) {
    ++anomalies[Anomaly::kUnreadableEvent];
    return std::nullopt;
  }
  if (!AdmitDuration(*duration_ps, anomalies)) return std::nullopt;
  return SpanTime{*start_ps, static_cast<int64_t>(*duration_ps)};
}

}  // namespace stepscope::json

#endif  // STEPSCOPE_CORE_IMPORT_JSON_SPAN_TIME_H_
