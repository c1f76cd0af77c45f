#ifndef STEPSCOPE_CORE_ANALYSIS_COMPARE_H_
#define STEPSCOPE_CORE_ANALYSIS_COMPARE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "core/views/paging.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Answers `request`, given what its two selectors pick. Leaves ranges unset.
absl::StatusOr<v1::CompareResponse> CompareSteps(
    const v1::CompareRequest& request, const Evidence& base,
    const Evidence& other, TableObserver* observer = nullptr);

// Says that the sides have steps in common. Such a gate can only fail.
void MarkOverlap(v1::CompareResponse& reply);

// Takes back the result of `gate`. `reason` says what would decide it.
void LeaveUndecided(std::string_view reason, v1::Gate& gate);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_COMPARE_H_
