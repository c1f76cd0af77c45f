// `diff`.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/changes.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/diagnoses.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"

namespace stepscope::cli {
namespace {

using Reply = v1::CompareResponse;

void Inherit(const v1::Selector& selector, v1::Selector& base) {
  if (base.model().empty()) {
    base.set_model(selector.model());
    if (base.run().empty()) base.set_run(selector.run());
  }
  if (base.workers().empty() && base.labels().empty()) {
    *base.mutable_workers() = selector.workers();
    *base.mutable_labels() = selector.labels();
  }
}

std::string SideTitle(Query query, const v1::Selector& selector,
                      const v1::ComparedSteps& steps) {
  query.selector = selector;
  query.selector.set_skip_warmup(false);
  std::string title = Title(
      query, CountSteps(steps.steps(), steps.timed_steps()), steps.range());
  // A launch that never reached the server leaves an older one under its name.
  if (steps.has_last_step_time()) {
    absl::StrAppend(&title, ", the last at ",
                    FormatTimestamp(steps.last_step_time()));
  }
  return title;
}

std::string GateLine(const v1::Gate& gate) {
  const std::string_view result =
      gate.result() == v1::GATE_RESULT_PASSED   ? "passed"
      : gate.result() == v1::GATE_RESULT_FAILED ? "FAILED"
                                                : "inconclusive";
  return absl::StrCat("Gate ", result, ". ", gate.message());
}

void Draw(const Query& query, const v1::CompareRequest& request,
          const Reply& reply, Page& page) {
  page.AddLine(absl::StrCat(
      "Base: ",
      page.Name(SideTitle(query, request.base(), reply.base_steps()))));
  page.AddLine(absl::StrCat("New:  ", page.Name(SideTitle(query, query.selector,
                                                          reply.new_steps()))));
  if (reply.has_gate()) {
    page.AddGap();
    page.AddLine(GateLine(reply.gate()));
  }

  page.AddTable(LabelChangeTable(reply, "BASE", "NEW"));

  StepChanges steps("BASE", "NEW");
  if (reply.has_step_time()) steps.Add("step time", reply.step_time());
  if (reply.has_traced_step_time() && reply.base_steps().timed_steps() > 0 &&
      reply.new_steps().timed_steps() > 0) {
    steps.Add("traced step time", reply.traced_step_time());
  }
  steps.Add(reply.breakdown());
  if (reply.has_peak_memory()) steps.Add(reply.peak_memory());
  page.AddTable(steps.table());
  page.AddTable(OpChangeTable(reply.rows(), "BASE", "NEW",
                              GroupTitle(request.group_by(), "OP")));
  AddHiddenCount(reply.rows_size(), reply.total_rows(), page);
}

}  // namespace

absl::StatusOr<Output> Diff(const Query& query, v1::CompareRequest request) {
  Inherit(query.selector, *request.mutable_base());
  ASSIGN_OR_RETURN(const Reply reply,
                   AskForRows(query, "Compare", request, &Reply::mutable_rows,
                              query.LimitOr(kDefaultRows)));
  ASSIGN_OR_RETURN(Output output,
                   Present(
                       query, reply, reply.notes(),
                       [&](Page& page) { Draw(query, request, reply, page); },
                       [&] { return Csv(reply.rows()); }));
  if (reply.gate().result() == v1::GATE_RESULT_FAILED)
    output.status = kGateFailed;
  if (reply.gate().result() == v1::GATE_RESULT_INCONCLUSIVE)
    output.status = kGateInconclusive;
  // A job's log must say why it failed, even if the output went to a file.
  if (reply.has_gate() && query.format != Format::kTable)
    absl::StrAppend(&output.remarks, Printable(GateLine(reply.gate())), "\n");
  return output;
}

}  // namespace stepscope::cli
