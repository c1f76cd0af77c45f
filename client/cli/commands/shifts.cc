// `shifts`.
#include <algorithm>

#include "client/cli/commands/changes.h"
#include "client/cli/commands/diagnoses.h"
#include "core/text/csv.h"
#include "core/views/units.h"

namespace stepscope::cli {
namespace {

const char* WithoutShifts(const v1::FindShiftsResponse& reply) {
  if (reply.steps() == 0)
    return "There are no single steps to search for a shift.";
  const bool has_short_runs =
      std::ranges::any_of(reply.notes(), [](const v1::Note& note) {
        return note.code() == v1::NOTE_CODE_TOO_FEW_STEPS;
      });
  return has_short_runs ? "Cannot tell yet whether step time shifted: there "
                          "are too few steps."
                        : "No shift in step time was found.";
}

}  // namespace

absl::StatusOr<Output> Shifts(const Query& query,
                              const v1::FindShiftsRequest& request) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::FindShiftsResponse>(query, "FindShifts", request));
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query, CountOf(reply.steps(), "step") + " searched",
                       reply.range()));
    page.AddGap();
    if (reply.shifts().empty()) {
      page.AddLine(WithoutShifts(reply));
    }
    for (const v1::Shift& shift : reply.shifts()) {
      page.AddGap();
      page.AddLine(shift.message());
      StepChanges steps("BEFORE", "AFTER");
      steps.Add(shift.breakdown());
      if (shift.has_peak_memory()) steps.Add(shift.peak_memory());
      page.AddTable(steps.table());
      page.AddTable(OpChangeTable(shift.ops(), "BEFORE", "AFTER"));
    }
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.shifts()); });
}

}  // namespace stepscope::cli
