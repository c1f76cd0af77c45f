// How much work a worker's ops do, against the same ops of its peers.
#ifndef STEPSCOPE_CORE_ANALYSIS_OP_WORK_H_
#define STEPSCOPE_CORE_ANALYSIS_OP_WORK_H_

#include <string_view>
#include <vector>

#include "core/analysis/op_changes.h"
#include "core/views/aggregate.h"

namespace stepscope {

// One computing op, in an average step.
struct OpWork {
  // What its peers would take for its work.
  double expected_us() const { return peer_us * ratio; }

  std::string_view name;
  double peer_us = 0;
  double own_us = 0;
  // Its work over its peers', and at least 1: less work need not be faster.
  double ratio = 1;
  // Its size is known. Otherwise an equal ratio may hide larger tensors.
  bool is_measured = false;
  // What best shows its growth, such as "FLOPs", and by what fraction. Empty if
  // only other ops do.
  std::string_view measure;
  double growth = 0;
};

// Of the accelerator's ops, or else the host's. `changes` is by op, from
// `peers` to `own`, and must outlive the result.
std::vector<OpWork> CompareWork(const OpChanges& changes,
                                const Aggregate& peers, const Aggregate& own);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_OP_WORK_H_
