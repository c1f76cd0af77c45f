#ifndef STEPSCOPE_CORE_IMPORT_STEPS_TABLES_H_
#define STEPSCOPE_CORE_IMPORT_STEPS_TABLES_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/import/trace/trace.h"

namespace stepscope::steps {

// Reads the strings, lanes, ops and calls of a v1::Steps, and maps the
// message's indexes to the definitions' ids. Add every string first.
class Tables {
 public:
  absl::Status AddString(std::string_view text);
  // These three take serialized messages.
  absl::Status AddLane(std::string_view bytes);
  absl::Status AddOp(std::string_view bytes);
  absl::Status AddCalls(std::string_view bytes);
  // Call it last.
  void AddDefaultLane();

  // An error names `field`.
  absl::StatusOr<StringId> String(uint64_t index, std::string_view field) const;
  bool Has(uint64_t op, uint64_t lane, uint64_t call) const {
    return op < ops_.size() && lane < definitions_.lanes.size() &&
           call < definitions_.calls.size();
  }
  // Says which of them it lacks.
  absl::Status Missing(uint64_t op, uint64_t lane, uint64_t call) const;
  // Of an index that it has. Lanes and calls keep theirs.
  uint32_t Op(uint64_t index) const { return ops_[index]; }

  const Definitions& definitions() const& { return definitions_; }
  Definitions definitions() && { return std::move(definitions_); }

 private:
  absl::Status Count(uint64_t entries);

  Definitions definitions_;
  std::vector<StringId> strings_;
  std::vector<uint32_t> ops_;
  uint64_t entries_ = 0;
};

}  // namespace stepscope::steps

#endif  // STEPSCOPE_CORE_IMPORT_STEPS_TABLES_H_
