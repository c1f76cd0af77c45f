// Reads the two sides of a comparison. Their step times are those of the ranges
// asked for, and their ops never come from the same window.
#ifndef STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_
#define STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/tables/calendar.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

struct ComparedSide {
  Selection selection;
  Range range;     // Of its steps.
  Range op_range;  // Of its evidence's aggregate.
  Evidence evidence;
  size_t earlier_attempts = 0;  // Those that a gate leaves out.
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
  // For a gate: how the new side's job crashed or hung, if it did.
  std::string other_break;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_COMPARED_SIDES_H_
