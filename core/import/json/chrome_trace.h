// Reads Chrome's trace event format, one event at a time.
#ifndef STEPSCOPE_CORE_IMPORT_JSON_CHROME_TRACE_H_
#define STEPSCOPE_CORE_IMPORT_JSON_CHROME_TRACE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/import/json/value.h"
#include "core/import/limits.h"
#include "core/import/more_text.h"
#include "core/model/anomalies.h"

namespace stepscope::json {

// Its Values last only during the call. So do its strings, unless the text is
// whole.
struct ChromeEvent {
  bool is_span() const { return phase == "X"; }

  std::string_view phase;
  std::string_view category;
  std::string_view name;
  std::string_view pid;
  std::string_view tid;
  Value start_us;
  Value duration_us;
  Value args;
  size_t offset = 0;  // Of its first byte.
};

// How the message for a fault in the text begins.
inline constexpr std::string_view kInvalidJson = "invalid JSON at byte ";

// Parses `text`, and then `more`, in place: an array of events, or an object
// with one under `traceEvents`, whose other members go to `on_member`. Memory
// is bounded: of an event or member with over 65,536 values, the rest is
// checked and not kept.
//
// An array of events need not be closed, as Chrome allows. Within an event or a
// member, what is no value is read as null, and a string that is not escaped is
// read as it stands. `anomalies` counts each of these.
//
// An error from `on_event` ends the parse and is returned. A fault in the text
// is INVALID_ARGUMENT, with its byte offset.
absl::Status ReadChromeTrace(
    std::string& text, const ImportLimits& limits, Anomalies& anomalies,
    absl::FunctionRef<absl::Status(const ChromeEvent&)> on_event,
    absl::FunctionRef<void(Value)> on_member = [](Value) {},
    const MoreText& more = {});

}  // namespace stepscope::json

#endif  // STEPSCOPE_CORE_IMPORT_JSON_CHROME_TRACE_H_
