#include "client/cli/commands/kept_steps.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "client/cli/commands/changes.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/base/status_macros.h"
#include "core/text/csv.h"
#include "core/text/gzip.h"
#include "core/text/printable.h"
#include "core/views/joined_pages.h"

namespace stepscope::cli {
namespace {

std::string ReasonsOf(const v1::KeptStep& step) {
  constexpr std::string_view kWords[] = {
      "",      "newest",   "typical", "slowest traced",
      "level", "captured", "warm-up"};
  std::vector<std::string_view> words;
  for (const int reason : step.reasons()) {
    // The typical step always stands for a level.
    const bool is_implied = reason == v1::KEPT_REASON_LEVEL && !words.empty();
    if (reason > 0 && reason < std::ssize(kWords) && !is_implied)
      words.push_back(kWords[reason]);
  }
  return absl::StrJoin(words, ", ");
}

// Such as "step 12 (typical)".
std::string NameOf(const v1::KeptStep& step) {
  return absl::StrCat(
      step.has_step()
          ? absl::StrCat("step ", step.step())
          : absl::StrCat("the step of ", FormatTimestamp(step.time())),
      step.reasons().empty() ? "" : absl::StrCat(" (", ReasonsOf(step), ")"));
}

void DrawStep(const Query& query, const v1::GetStepRequest& request,
              const v1::GetStepResponse& reply, Page& page) {
  page.AddLine(absl::StrCat(
      query.selector.model(), ", run ",
      reply.has_kept() ? reply.kept().run() : reply.workers(0).run(), ": ",
      reply.has_kept() ? NameOf(reply.kept())
                       : absl::StrCat("step ", request.step())));
  page.AddTable(StepTable(reply.workers(), /*slowest=*/true));
  if (!reply.has_kept()) return;
  page.AddGap();
  const bool is_alone =
      reply.base().SerializeAsString() == reply.kept().SerializeAsString();
  page.AddLine(is_alone
                   ? "The run keeps no other step like it to compare it with."
                   : absl::StrCat("Its trace against that of ",
                                  NameOf(reply.base()),
                                  reply.kept().workers_size() > 1
                                      ? ", for an average worker:"
                                      : ":"));
  StepChanges parts("BASE", "THIS");
  parts.Add(reply.breakdown());
  page.AddTable(parts.table());
  if (const v1::ScopeChange& layer = reply.layer(); reply.has_layer()) {
    page.AddGap();
    page.AddLine(absl::StrCat("Most of the difference is in ", layer.scope(),
                              layer.pass() == v1::PASS_FORWARD    ? ", forward"
                              : layer.pass() == v1::PASS_BACKWARD ? ", backward"
                                                                  : "",
                              ": ", FormatMicros(layer.self_time().new_us()),
                              " against ",
                              FormatMicros(layer.self_time().base_us()), "."));
  }
  page.AddTable(OpChangeTable(reply.rows(), "BASE", "THIS",
                              GroupTitle(request.group_by(), "OP")));
  AddHiddenCount(reply.rows_size(), reply.total_rows(), page);
}

// The last page, with the text of them all.
absl::StatusOr<v1::GetTimelineResponse> JoinTimeline(
    const Query& query, v1::GetTimelineRequest request) {
  std::string json;
  while (true) {
    ASSIGN_OR_RETURN(
        auto page, Ask<v1::GetTimelineResponse>(query, "GetTimeline", request));
    const std::optional<std::string> piece = Gunzip(page.data());
    if (!piece)
      return absl::DataLossError("the server sent a damaged timeline");
    json += *piece;
    if (page.next_page_token().empty()) {
      page.set_data(std::move(json));
      return page;
    }
    request.set_page_token(page.next_page_token());
  }
}

}  // namespace

absl::StatusOr<Output> KeptSteps(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::ListKeptStepsResponse>(query, "ListKeptSteps",
                                                  v1::ListKeptStepsRequest()));
  const auto draw = [&](Page& page) {
    Table table({{"TIME", Column::kWord, Need::kHigh},
                 {"RUN", Column::kName},
                 {"STEP"},
                 {"DURATION"},
                 {"WORKERS", Column::kFigure, Need::kHigh},
                 {"WHY", Column::kWord}});
    for (const v1::KeptStep& step : reply.steps()) {
      table.AddRow({FormatTimestamp(step.time()), step.run(),
                    step.has_step() ? absl::StrCat(step.step()) : "",
                    FormatMicros(step.duration_us()),
                    FormatCount(step.workers_size()), ReasonsOf(step)});
    }
    if (table.empty()) page.AddLine("No steps are kept.");
    page.AddTable(table);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.steps()); });
}

absl::StatusOr<Output> OneStep(const Query& query,
                               const v1::GetStepRequest& request) {
  ASSIGN_OR_RETURN(
      const auto reply,
      AskForRows(query, "GetStep", request, &v1::GetStepResponse::mutable_rows,
                 query.LimitOr(kDefaultRows)));
  return Present(
      query, reply, reply.notes(),
      [&](Page& page) { DrawStep(query, request, reply, page); },
      [&] { return Csv(reply.rows()); });
}

absl::StatusOr<Output> Timeline(const Query& query,
                                const v1::GetTimelineRequest& request,
                                const std::string& path) {
  ASSIGN_OR_RETURN(auto reply, ReadPagesOfOneTable([&] {
                     return JoinTimeline(query, request);
                   }));
  ASSIGN_OR_RETURN(
      Output output,
      PresentFile(path.ends_with(".gz") ? Gzip(reply.data())
                                        : std::move(*reply.mutable_data()),
                  reply.notes(), path));
  if (path.empty()) return output;
  output.text =
      Printable(absl::StrCat("Wrote ", NameOf(reply.kept()), " of run ",
                             reply.kept().run(), ", with ",
                             CountOf(reply.kept().workers_size(), "worker"),
                             ", to ", path, ".")) +
      "\n";
  return output;
}

absl::StatusOr<Output> Capture(const Query& query,
                               v1::RequestCaptureRequest request) {
  constexpr absl::Duration kPause = absl::Milliseconds(200);
  v1::RequestCaptureResponse reply;
  for (ProgressLine progress; !reply.done();) {
    if (request.capture_id() != 0) absl::SleepFor(kPause);
    ASSIGN_OR_RETURN(reply, Ask<v1::RequestCaptureResponse>(
                                query, "RequestCapture", request));
    request.set_run(reply.run());
    request.set_capture_id(reply.capture_id());
    progress.Show(Printable(reply.message()));
  }
  ASSIGN_OR_RETURN(
      Output output,
      Present(
          query, reply, {}, [&](Page& page) { page.AddLine(reply.message()); },
          [&] { return Csv(reply.workers()); }));
  if (std::ranges::all_of(reply.workers(), [](const v1::WorkerCapture& worker) {
        return worker.stored_steps() == 0;
      }))
    output.status = kFailure;
  return output;
}

}  // namespace stepscope::cli
