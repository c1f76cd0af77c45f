#include "client/cli/commands/ranks.h"

#include <ranges>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/render/units.h"
#include "core/base/status_macros.h"
#include "core/text/csv.h"
#include "core/views/units.h"

namespace stepscope::cli {
namespace {

std::string FormatKind(v1::CollectiveKind kind) {
  if (kind == v1::COLLECTIVE_KIND_UNSPECIFIED) return "other";
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::CollectiveKind_Name(kind), "COLLECTIVE_KIND_"));
}

// Leaves what --limit allows, and gives how many there were.
int Limit(const Query& query, auto& rows) {
  const int all = rows.size();
  if (const int limit = query.LimitOr(kDefaultRows);
      limit != kEveryRow && limit < all)
    rows.DeleteSubrange(limit, all - limit);
  return all;
}

Table WorkerTable(const v1::GetRunStatusResponse& reply, absl::Time now) {
  Table table({{"WORKER", Column::kName},
               {"STATE", Column::kWord},
               {"STEP"},
               {"PHASE", Column::kName, Need::kHigh},
               {"HEARD", Column::kFigure, Need::kMedium},
               {"WHERE", Column::kName, Need::kHigh}});
  for (const v1::WorkerStatus& worker : reply.workers()) {
    table.AddRow(
        {worker.worker(), FormatState(worker.state()),
         worker.has_step() ? absl::StrCat(worker.step()) : "", worker.phase(),
         FormatAge(now - ToTime(worker.heartbeat_time())),
         worker.stack() > 0
             ? reply.stacks(static_cast<int>(worker.stack()) - 1).location()
             : ""});
  }
  return table;
}

void AddStack(const v1::StackGroup& stack, bool is_whole, Page& page) {
  constexpr int kMostNamed = 4;
  constexpr int kMostLibraryFrames = 3;
  page.AddGap();
  std::string names =
      absl::StrJoin(stack.workers() | std::views::take(kMostNamed), ", ");
  if (stack.workers_size() > kMostNamed)
    absl::StrAppend(&names, " and ", stack.workers_size() - kMostNamed,
                    " more");
  if (stack.has_waits_in()) {
    const v1::PendingCollective& pending = stack.waits_in();
    absl::StrAppend(&names, ", waiting in ", pending.name(), " of group ",
                    pending.group());
  }
  page.AddLine(names + ":");
  for (const v1::ThreadStack& thread :
       stack.threads() | std::views::take(is_whole ? INT32_MAX : 1)) {
    if (is_whole || thread.name().starts_with("loader"))
      page.AddIndented(1, thread.name());
    int library_frames = 0;
    for (const v1::StackFrame& frame : thread.frames()) {
      library_frames = frame.is_library() ? library_frames + 1 : 0;
      if (is_whole || library_frames <= kMostLibraryFrames) {
        page.AddIndented(2, absl::StrCat(frame.function(), " (", frame.file(),
                                         ":", frame.line(), ")"));
      } else if (library_frames == kMostLibraryFrames + 1) {
        page.AddIndented(2, "...");
      }
    }
  }
}

Table CollectiveTable(const v1::GetCollectivesResponse& reply) {
  Table table(
      {{"GROUP", Column::kName, Need::kHigh},
       {"KIND", Column::kWord},
       {"SIZE", Column::kFigure, Need::kHigh},
       {"COUNT", Column::kFigure, Need::kHigh},
       {"TIME", Column::kFigure,
        reply.has_transfer_per_step_us() ? Need::kLow : Need::kEssential},
       {"TRANSFER", Column::kFigure, Need::kHigh},
       {"WAITING", Column::kFigure, Need::kHigh},
       {"ALG BW", Column::kFigure, Need::kLow},
       {"BUS BW", Column::kFigure, Need::kHigh},
       {"LAST", Column::kName, Need::kMedium}});
  for (const v1::CollectiveRow& row : reply.rows()) {
    table.AddRow(
        {row.group(), FormatKind(row.kind()),
         CellIf(row.has_bytes(), row.bytes(), FormatBytes),
         FormatCount(row.count()), FormatMicros(row.time_us()),
         CellIf(row.has_transfer_us(), row.transfer_us(), FormatMicros),
         CellIf(row.has_waiting_us(), row.waiting_us(), FormatMicros),
         CellIf(row.has_algorithm_gb_per_second(),
                row.algorithm_gb_per_second(), FormatGbPerSecond),
         CellIf(row.has_bus_gb_per_second(), row.bus_gb_per_second(),
                FormatGbPerSecond),
         row.last_count() > 0
             ? absl::StrCat(row.last_worker(), " (", row.last_count(), ")")
             : ""});
  }
  return table;
}

Table ArrivalTable(const v1::GetCollectivesResponse& reply) {
  Table table(
      {{"WORKER", Column::kName}, {"LAST IN"}, {"WAITING"}, {"TRANSFER"}});
  for (const v1::WorkerCollectives& worker : reply.workers()) {
    table.AddRow({worker.worker(),
                  absl::StrCat(FormatCount(worker.last_count()), " of ",
                               FormatCount(worker.count())),
                  FormatMicros(worker.waiting_per_step_us()),
                  FormatMicros(worker.transfer_per_step_us())});
  }
  return table;
}

}  // namespace

absl::StatusOr<Output> RunStatus(const Query& query,
                                 const v1::GetRunStatusRequest& request,
                                 bool all_threads) {
  constexpr int kMostStacks = 5;
  ASSIGN_OR_RETURN(auto reply, Ask<v1::GetRunStatusResponse>(
                                   query, "GetRunStatus", request));
  const int workers = Limit(query, *reply.mutable_workers());
  const auto draw = [&](Page& page) {
    page.AddLine(absl::StrCat(
        query.selector.model(), ", run ", reply.run(),
        reply.attempts() > 1 ? absl::StrCat(", attempt ", reply.attempt(),
                                            " of ", reply.attempts())
                             : "",
        workers > 0 ? ": " + CountOf(workers, "worker") : ""));
    page.AddGap();
    page.AddLine(reply.message());
    if (!reply.incidents().empty() &&
        reply.incidents(0).attempt() == reply.attempt())
      page.AddLine("Next: " + reply.incidents(0).action());
    page.AddTable(WorkerTable(reply, query.now));
    AddHiddenCount(reply.workers_size(), workers, page);
    const int shown = all_threads ? reply.stacks_size() : kMostStacks;
    for (const v1::StackGroup& stack : reply.stacks() | std::views::take(shown))
      AddStack(stack, all_threads, page);
    page.AddGap();
    if (reply.stacks_size() > shown)
      page.AddLine("--all-stacks shows the other stacks too.");
    for (const v1::Incident& incident : reply.incidents()) {
      if (&incident == &reply.incidents(0) &&
          incident.attempt() == reply.attempt())
        continue;
      page.AddLine(absl::StrCat("Attempt ", incident.attempt(), ", ",
                                FormatTimestamp(incident.time()), ": ",
                                incident.message()));
    }
  };
  auto notes = reply.notes();
  if (query.format == Format::kCsv) notes.Add()->set_message(reply.message());
  return Present(query, reply, notes, draw,
                 [&] { return Csv(reply.workers()); });
}

absl::StatusOr<Output> Collectives(const Query& query) {
  ASSIGN_OR_RETURN(
      auto reply, Ask<v1::GetCollectivesResponse>(query, "GetCollectives",
                                                  v1::GetCollectivesRequest()));
  const int rows = Limit(query, *reply.mutable_rows());
  const int workers = Limit(query, *reply.mutable_workers());
  const auto draw = [&](Page& page) {
    page.AddLine(
        Title(query, CountSteps(reply.steps()) + " a worker", reply.range()));
    page.AddGap();
    page.AddLine(reply.message());
    page.AddTable(CollectiveTable(reply),
                  "One collective on an average worker:");
    AddHiddenCount(reply.rows_size(), rows, page);
    page.AddTable(ArrivalTable(reply),
                  "Each worker, with its times in a step:");
    AddHiddenCount(reply.workers_size(), workers, page);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.rows()); });
}

}  // namespace stepscope::cli
