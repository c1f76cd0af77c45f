// Why a straggler is slow.
#ifndef STEPSCOPE_CORE_ANALYSIS_STRAGGLER_CAUSE_H_
#define STEPSCOPE_CORE_ANALYSIS_STRAGGLER_CAUSE_H_

#include <string>

#include "core/analysis/evidence.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Input or idle time if the breakdowns show that, and otherwise unspecified.
// `peers` are a few typical ones, merged.
v1::StragglerCause CauseByBreakdown(const StepSummary& peers,
                                    const StepSummary& own);

// What a straggler's ops show beyond its cause.
struct WorkEvidence {
  // More work, or ops that only it runs, explain the difference.
  bool has_more_work = false;
  // Ops that are known to be of the same size are slower.
  bool is_slower_at_same_work = false;
  // Such as "aten::mm has 50.0% more FLOPs". May be empty.
  std::string example;
  // Names its model and its peers', if they differ.
  std::string other_hardware;
  // Most ops are slower, but the cause was unset since they may be larger.
  bool is_in_doubt = false;
};

// After that: names the ops, and tells slow hardware from more work and from a
// few slow ops.
WorkEvidence ExplainByOps(const Evidence& peers, const Evidence& own,
                          v1::Straggler& straggler);

// Sets the message, from the other fields.
void WriteMessage(bool is_traced, const WorkEvidence& work,
                  v1::Straggler& straggler);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STRAGGLER_CAUSE_H_
