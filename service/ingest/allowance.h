#ifndef STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_
#define STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "service/base/options.h"

namespace stepscope {

// A request or a trace that is larger than this, unpacked, is large.
inline constexpr size_t kLargeRequestBytes = 8 << 20;

// How much memory decoding one request may take. It starts with that of a
// decoding thread. If it needs more, it starts again as a large request, with a
// part of the memory for large work that goes by its size and grows as needed.
class Allowance {
 public:
  static constexpr size_t kMost = SIZE_MAX;

  // Of `bytes`, as far as the plan has them. `request_bytes` are held
  // meanwhile.
  Allowance(const Options& options, size_t bytes, size_t request_bytes = 0);

  // What to try after `bytes` fell short, for a request of these WorkBytes.
  static size_t Next(const Options& options, size_t bytes, size_t work_bytes);

  bool large() const { return large_; }
  bool is_last() const { return is_last_; }
  // Of a trace, unpacked.
  size_t trace_bytes() const { return trace_bytes_; }
  // For a step's events and what is new in them: see SiteTable.
  size_t step_bytes() const { return step_bytes_; }
  // For graphs once parsed, which are copied twice more.
  size_t graph_bytes() const { return step_bytes_ / 4; }
  // Those of the flags, lowered to what fits.
  const ImportLimits& import_limits() const { return import_limits_; }

  // The error for `subject` needing more than `bytes`. It is OUT_OF_RANGE if
  // a larger allowance should be tried.
  absl::Status Exceeded(std::string_view subject, size_t bytes) const;
  // An importer's `status`, mended if it blames a flag for a limit that was
  // lowered.
  absl::Status Explain(absl::Status status) const;

 private:
  const Options& options_;
  size_t step_bytes_;
  bool large_;
  bool is_last_;
  size_t trace_bytes_;
  ImportLimits import_limits_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_
