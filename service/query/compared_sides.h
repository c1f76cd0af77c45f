// Reads the two sides of a comparison. Their step times are those of the ranges
// asked for, and their ops never come from the same window.
#ifndef STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_
#define STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/tables/calendar.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// How the newest launch of a side crashed, hung or came to no step.
struct Break {
  std::string message;
  bool has_steps = false;  // Otherwise the side's are of an earlier launch.
};

struct ComparedSide {
  Selection selection;
  Range range;     // Of its steps.
  Range op_range;  // Of its evidence's aggregate.
  Evidence evidence;
  std::optional<std::string> shared_worker;  // See DescribeSharedWorker.
  // These two are read only for a gate.
  size_t earlier_attempts = 0;
  std::optional<Break> broken;
};

struct ComparedSides {
  // Leaves warm-up out.
  static absl::StatusOr<ComparedSides> Read(Context& context,
                                            const v1::CompareRequest& request);

  // Tells `reply` which ranges and labels its figures are of, and takes back a
  // verdict of the gate that they cannot bear.
  void Describe(v1::CompareResponse& reply) const;

  ComparedSide base;
  ComparedSide other;
  // If ops were left out: the windows that do not fit the ranges, as "hour".
  std::string_view unfit_window;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_
