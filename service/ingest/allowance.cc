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

// Enough for 8 MiB of a real profile, all of it new.
constexpr size_t kMostSmallBytes = 32 << 20;
constexpr size_t kLeastSmallBytes = 8 << 20;
// So that the least --memory-limit still takes a real model.
constexpr size_t kLeastLargeBytes = 64 << 20;

size_t SmallBytes(const Options& options) {
  return std::clamp(options.memory_limit_bytes / 4 / options.threads,
                    kLeastSmallBytes, kMostSmallBytes);
}

size_t LargeBytes(const Options& options) {
  return std::max(kLeastLargeBytes, options.memory_limit_bytes / 8 * 5);
}

absl::Status NeedsLarge() {
  return absl::OutOfRangeError("the request is large");
}

}  // namespace

Allowance::Allowance(const Options& options, bool large)
    : options_(options),
      large_(large),
      packing_bytes_(large ? LargeBytes(options) : SmallBytes(options)),
      import_limits_(options.import_limits) {
  const uint64_t events = packing_bytes_ / PackingRoom::kEventBytes;
  import_limits_.max_step_events =
      std::min(import_limits_.max_step_events, events);
  import_limits_.max_step_items =
      std::min(import_limits_.max_step_items, events);
  // Only one step at a time is in its full form. A small trace has few events.
  import_limits_.max_trace_events =
      std::min<uint64_t>(import_limits_.max_trace_events,
                         2 * LargeBytes(options) / PackingRoom::kEventBytes);
}

absl::Status Allowance::Exceeded(std::string_view subject, size_t bytes) const {
  return large_
             ? LimitError(subject, bytes, "bytes of memory", "--memory-limit")
             : NeedsLarge();
}

absl::Status Allowance::Explain(absl::Status status) const {
  if (!absl::IsResourceExhausted(status)) return status;
  const ImportLimits& flags = options_.import_limits;
  std::string_view message = status.message();
  if (!large_ && message.ends_with("(--memory-limit)")) return NeedsLarge();
  if (import_limits_.max_step_events < flags.max_step_events &&
      absl::ConsumeSuffix(&message, "(--max-step-events)")) {
    if (!large_) return NeedsLarge();
  } else if (import_limits_.max_trace_events == flags.max_trace_events ||
             !absl::ConsumeSuffix(&message, "(--max-trace-events)")) {
    return status;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(message, "that fit in memory (--memory-limit)"));
}

}  // namespace stepscope
