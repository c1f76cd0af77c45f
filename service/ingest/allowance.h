#ifndef STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_
#define STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "service/base/options.h"

namespace stepscope {

// How much memory decoding one request may take. Requests are decoded on many
// threads with a small allowance. One that needs more starts again on the
// single thread that has the large one.
class Allowance {
 public:
  Allowance(const Options& options, bool large);

  bool large() const { return large_; }
  // For a step's events and what is new in them: see PackingRoom.
  size_t packing_bytes() const { return packing_bytes_; }
  // For graphs once parsed, which are copied twice more.
  size_t graph_bytes() const { return packing_bytes_ / 4; }
  // Those of the flags, lowered to what fits.
  const ImportLimits& import_limits() const { return import_limits_; }

  // The error for `subject` needing more than `bytes`. It is OUT_OF_RANGE if
  // the large allowance should be tried.
  absl::Status Exceeded(std::string_view subject, size_t bytes) const;
  // An importer's `status`, mended if it blames a flag for a limit that was
  // lowered.
  absl::Status Explain(absl::Status status) const;

 private:
  const Options& options_;
  bool large_;
  size_t packing_bytes_;
  ImportLimits import_limits_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_ALLOWANCE_H_
