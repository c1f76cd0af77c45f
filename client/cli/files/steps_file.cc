#include "client/cli/files/steps_file.h"

#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/import/steps/steps_reader.h"
#include "core/import/trace/trace.h"

namespace stepscope::cli {

absl::StatusOr<SplitTrace> SplitSteps(std::string_view bytes,
                                      const ImportLimits& limits) {
  ASSIGN_OR_RETURN(StepsReader reader, StepsReader::Open({{bytes}}, limits));
  SplitTrace split;
  const auto keep = [&](const std::vector<Span>& spans) {
    std::vector<uint32_t> indexes(spans.size());
    std::iota(indexes.begin(), indexes.end(), split.trace.spans.size());
    split.trace.spans.insert(split.trace.spans.end(), spans.begin(),
                             spans.end());
    return indexes;
  };
  RETURN_IF_ERROR(reader.ForEachStep(
      [&](const StepHeader& header, const auto& own, const auto& borrowed) {
        split.steps.push_back({header, keep(own), keep(borrowed)});
        return absl::OkStatus();
      }));
  split.trace.origin = reader.origin();
  static_cast<Definitions&>(split.trace) = std::move(reader).definitions();
  return split;
}

}  // namespace stepscope::cli
