// `doctor`.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/diagnoses.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"

namespace stepscope::cli {
namespace {

void AddFinding(const v1::Finding& finding, Page& page) {
  page.AddGap();
  page.AddLine(absl::StrCat(finding.rank(), ". ", finding.message()));
  if (finding.has_time_at_stake_per_step_us()) {
    page.AddLine(absl::StrCat(
        "At stake: up to ", FormatMicros(finding.time_at_stake_per_step_us()),
        " a step (", FormatFraction(finding.step_fraction()), ")."));
  }
  if (!finding.ops().empty())
    page.AddLine(absl::StrCat("Ops: ", absl::StrJoin(finding.ops(), ", ")));
  page.AddLine(absl::StrCat("Next: ", finding.action()));
}

}  // namespace

void AddFindings(const v1::GetFindingsResponse& reply, Page& page) {
  page.AddGap();
  page.AddLine(reply.message());
  for (const v1::Finding& finding : reply.findings()) AddFinding(finding, page);
}

absl::StatusOr<Output> Doctor(const Query& query,
                              const v1::GetFindingsRequest& request) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::GetFindingsResponse>(query, "GetFindings", request));
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query, CountSteps(reply.steps(), reply.timed_steps()),
                       reply.range()));
    AddFindings(reply, page);
  };
  auto notes = reply.notes();
  // The rows say neither which run was examined, nor why there are none.
  if (query.format == Format::kCsv) notes.Add()->set_message(reply.message());
  return Present(query, reply, notes, draw,
                 [&] { return Csv(reply.findings()); });
}

}  // namespace stepscope::cli
