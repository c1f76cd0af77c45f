// Gives shifts and findings the kept steps that show them.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_LINKS_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_LINKS_H_

#include "service/query/step_shelf.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Those of the shelf's run.
void LinkShifts(const StepShelf& shelf, v1::FindShiftsResponse& reply);
// A slowdown has its shift's already.
void LinkFindings(const StepShelf& shelf, v1::GetFindingsResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_LINKS_H_
