// `stragglers`.
#include <cstdint>
#include <ranges>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/changes.h"
#include "client/cli/commands/diagnoses.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"

namespace stepscope::cli {
namespace {

using Reply = v1::FindStragglersResponse;

// The rest are in the table of scores.
constexpr int kMostDescribed = 8;

Table StoppedTable(const Reply& reply) {
  Table table({{"RUN", Column::kName, Need::kHigh},
               {"WORKER", Column::kName},
               {"STATE", Column::kWord, Need::kHigh},
               {"LAST STEP", Column::kWord},
               {"BEHIND"}});
  for (const v1::StoppedWorker& worker : reply.stopped_workers()) {
    table.AddRow({worker.run(), worker.worker(), FormatState(worker.state()),
                  FormatTimestamp(worker.last_step_time()),
                  FormatMicros(worker.behind_us())});
  }
  return table;
}

Table ScoreTable(const Reply& reply) {
  Table table({{"RUN", Column::kName, Need::kMedium},
               {"WORKER", Column::kName},
               {"GROUP", Column::kFigure, Need::kHigh},
               {"STEPS", Column::kFigure, Need::kHigh},
               {"OWN TIME"},
               {"SLOWDOWN"},
               {"SCORE", Column::kFigure, Need::kHigh},
               {"STRAGGLER", Column::kWord, Need::kHigh}});
  for (const v1::WorkerScore& worker : reply.workers()) {
    table.AddRow(
        {worker.run(), worker.worker(), absl::StrCat(worker.peer_group()),
         FormatCount(worker.steps()), FormatMicros(worker.time_us()),
         worker.has_slowdown() ? Signed(worker.slowdown(), FormatFraction) : "",
         CellIf(worker.has_score(), worker.score(), FormatNumber),
         worker.is_straggler() ? "yes" : ""});
  }
  return table;
}

void AddVerdict(const Reply& reply, Page& page) {
  page.AddGap();
  page.AddLine(reply.message());
  for (const v1::Straggler& straggler :
       reply.stragglers() | std::views::take(kMostDescribed)) {
    page.AddGap();
    page.AddLine(straggler.message());
    page.AddTable(OpChangeTable(straggler.ops(), "PEERS", "OWN"));
  }
  if (const int more = reply.stragglers_size() - kMostDescribed; more > 0) {
    page.AddGap();
    page.AddLine(absl::StrCat("And ", CountOf(more, "more straggler"), "."));
  }
}

}  // namespace

absl::StatusOr<Output> Stragglers(const Query& query,
                                  const v1::FindStragglersRequest& request) {
  ASSIGN_OR_RETURN(Reply reply, Ask<Reply>(query, "FindStragglers", request));
  const int workers = reply.workers_size();
  uint64_t steps = 0;
  for (const v1::WorkerScore& worker : reply.workers()) steps += worker.steps();
  if (const int limit = query.LimitOr(kDefaultRows);
      limit != kEveryRow && limit < workers) {
    reply.mutable_workers()->DeleteSubrange(limit, workers - limit);
  }
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query,
                       absl::StrCat(CountOf(steps, "step"), " over ",
                                    CountOf(workers, "worker")),
                       reply.range()));
    AddVerdict(reply, page);
    page.AddTable(StoppedTable(reply), "Workers that have stopped:");
    page.AddTable(ScoreTable(reply));
    AddHiddenCount(reply.workers_size(), workers, page);
  };
  auto notes = reply.notes();
  // CSV has room for only one table.
  if (query.format == Format::kCsv) {
    if (!reply.healthy()) notes.Add()->set_message(reply.message());
    for (const v1::StoppedWorker& worker : reply.stopped_workers()) {
      notes.Add()->set_message(
          absl::StrCat("Worker ", worker.worker(), " of run ", worker.run(),
                       " stopped pushing ", FormatMicros(worker.behind_us()),
                       " before the run's newest step."));
    }
  }
  return Present(query, reply, notes, draw,
                 [&] { return Csv(reply.workers()); });
}

}  // namespace stepscope::cli
