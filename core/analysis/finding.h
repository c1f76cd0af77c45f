// What the rules that make findings share.
#ifndef STEPSCOPE_CORE_ANALYSIS_FINDING_H_
#define STEPSCOPE_CORE_ANALYSIS_FINDING_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

using Findings = std::vector<v1::Finding>;

// Keeps the list short; `stragglers` and `shifts` have the rest.
inline constexpr int kMostOfAKind = 3;

// A worker with fewer timings is judged by its traces alone.
inline constexpr uint64_t kLeastTimedSteps = 5;

inline constexpr std::string_view kInputAction =
    "Prefetch, load with more workers in parallel, and cache or move "
    "preprocessing out of the step.";

// "2 ms of each 10 ms step (20%)".
std::string PartOfStep(double part_us, double step_us);

v1::Finding& AddFinding(v1::FindingKind kind, std::string message,
                        std::string_view action, Findings& findings);

void SetStake(double stake_us, double step_us, v1::Finding& finding);

// Time per step by op name.
using OpTimes = absl::flat_hash_map<std::string_view, double>;

// Names the few that take longest.
void NameOps(const OpTimes& times, v1::Finding& finding);
// Names the few that rank first.
void NameOps(const google::protobuf::RepeatedPtrField<v1::OpChange>& ops,
             v1::Finding& finding);

// Ranks them in this order, in place of those that `reply` has.
void SetFindings(Findings findings, v1::GetFindingsResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_FINDING_H_
