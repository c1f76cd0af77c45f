#include "service/ingest/allowance.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/limit_error.h"
#include "core/record/packing_room.h"

namespace stepscope {
namespace {

absl::Status NeedsLarge() {
  return absl::OutOfRangeError("the request is large");
}

}  // namespace

size_t Allowance::Bytes(const Options& options, Size size) {
  const MemoryPlan plan = options.Memory();
  if (size == Size::kSmall) return plan.decode_thread_bytes;
  return plan.large_work_bytes / (size == Size::kLarge ? 4 : 1);
}

Allowance::Allowance(const Options& options, Size size, size_t request_bytes)
    : options_(options),
      size_(size),
      packing_bytes_(Bytes(options, size)),
      // Reading a trace takes up to its own size again.
      trace_bytes_(
          size == Size::kSmall
              ? kLargeRequestBytes
              : (packing_bytes_ - std::min(packing_bytes_, request_bytes)) / 2),
      import_limits_(options.import_limits) {
  const uint64_t events = packing_bytes_ / PackingRoom::kEventBytes;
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
  if (!absl::IsResourceExhausted(status)) return status;
  const ImportLimits& flags = options_.import_limits;
  std::string_view message = status.message();
  if (!is_last() && message.ends_with("(--memory-limit)")) return NeedsLarge();
  const bool was_lowered =
      (import_limits_.max_step_events < flags.max_step_events &&
       absl::ConsumeSuffix(&message, "(--max-step-events)")) ||
      (import_limits_.max_trace_events < flags.max_trace_events &&
       absl::ConsumeSuffix(&message, "(--max-trace-events)"));
  if (!was_lowered) return status;
  if (!is_last()) return NeedsLarge();
  return absl::ResourceExhaustedError(
      absl::StrCat(message, "that fit in memory (--memory-limit)"));
}

}  // namespace stepscope
