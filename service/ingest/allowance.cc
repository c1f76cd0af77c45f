#include "service/ingest/allowance.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/limit_error.h"
#include "core/step/site_table.h"

namespace stepscope {
namespace {

absl::Status NeedsLarge() {
  return absl::OutOfRangeError("the request is large");
}

}  // namespace

size_t Allowance::Next(const Options& options, size_t bytes,
                       size_t work_bytes) {
  // The request, its trace unpacked, and up to three times that for reading it.
  constexpr size_t kBytesPerWorkByte = 5;
  const MemoryPlan plan = options.Memory();
  const size_t growth = bytes > plan.decode_thread_bytes ? 4 : 2;
  return std::min(plan.large_work_bytes,
                  std::max(growth * bytes, kBytesPerWorkByte * work_bytes));
}

Allowance::Allowance(const Options& options, size_t bytes, size_t request_bytes)
    : options_(options),
      step_bytes_(std::min(bytes, options.Memory().large_work_bytes)),
      large_(bytes > options.Memory().decode_thread_bytes),
      is_last_(bytes >= options.Memory().large_work_bytes),
      // Reading a trace takes up to its own size again.
      trace_bytes_(
          large_ ? (step_bytes_ - std::min(step_bytes_, request_bytes)) / 2
                 : kLargeRequestBytes),
      import_limits_(options.import_limits) {
  const uint64_t events = step_bytes_ / SiteTable::kEventBytes;
  import_limits_.max_step_events =
      std::min(import_limits_.max_step_events, events);
  import_limits_.max_step_items =
      std::min(import_limits_.max_step_items, events);
  // Only one step at a time is in its full form.
  import_limits_.max_trace_events =
      std::min<uint64_t>(import_limits_.max_trace_events, 2 * events);
}

absl::Status Allowance::Exceeded(std::string_view subject, size_t bytes) const {
  return is_last()
             ? LimitError(subject, bytes, "bytes of memory", "--memory-limit")
             : NeedsLarge();
}

absl::Status Allowance::Explain(absl::Status status) const {
  // A server that is full asks for a retry, which no allowance would change.
  if (absl::IsUnavailable(status)) return status;
  const ImportLimits& flags = options_.import_limits;
  const bool was_lowered =
      (import_limits_.max_step_events < flags.max_step_events &&
       PassesLimit(status, "--max-step-events")) ||
      (import_limits_.max_trace_events < flags.max_trace_events &&
       PassesLimit(status, "--max-trace-events"));
  if (!is_last() && (was_lowered || PassesLimit(status, "--memory-limit")))
    return NeedsLarge();
  if (!was_lowered) return status;
  const std::string_view message = status.message();
  return CausedBy("--memory-limit",
                  absl::ResourceExhaustedError(
                      absl::StrCat(message.substr(0, message.rfind('(')),
                                   "that fit in memory (--memory-limit)")));
}

}  // namespace stepscope
