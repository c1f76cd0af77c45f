// `models`, `runs` and `workers`.
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope::cli {
namespace {

// A table whose rows end with what they have pushed.
class Listing {
 public:
  Listing(std::vector<Column> columns, absl::Time now)
      : table_(WithActivity(std::move(columns))), now_(now) {}

  void Add(std::string_view name, std::vector<std::string> cells,
           const v1::Activity& activity) {
    cells.insert(
        cells.end(),
        {FormatCount(activity.steps()),
         CellIf(activity.timed_steps() > 0, activity.timed_steps(),
                FormatCount),
         CellIf(activity.has_first_step_time(), activity.first_step_time(),
                FormatTimestamp),
         activity.has_last_push_time() ? Age(activity.last_push_time()) : ""});
    table_.AddRow(std::move(cells));
    // A reason is a sentence, and no use once cut to fit a column.
    if (activity.has_last_rejection()) {
      const v1::Rejection& rejection = activity.last_rejection();
      rejections_.push_back(absl::StrCat("Last rejection for ", name, " (",
                                         Age(rejection.time()),
                                         "): ", rejection.reason()));
    }
  }

  void Draw(std::string_view if_empty, bool cut, Page& page) const {
    if (table_.empty()) page.AddLine(if_empty);
    page.AddTable(table_);
    if (cut) page.AddLine("More rows are hidden; --limit 0 shows all.");
    if (!rejections_.empty()) page.AddGap();
    for (const std::string& rejection : rejections_) page.AddLine(rejection);
  }

 private:
  static std::vector<Column> WithActivity(std::vector<Column> columns) {
    columns.insert(columns.end(),
                   {{"TRACED"},
                    {"TIMED", Column::kFigure, Need::kMedium},
                    {"FIRST STEP", Column::kWord, Need::kLow},
                    {"LAST PUSH", Column::kFigure, Need::kHigh}});
    return columns;
  }

  std::string Age(const google::protobuf::Timestamp& time) const {
    return FormatAge(now_ - ToTime(time));
  }

  Table table_;
  std::vector<std::string> rejections_;
  absl::Time now_;
};

std::string FormatLabels(const v1::WorkerInfo& worker) {
  const std::map<std::string, std::string> sorted(worker.labels().begin(),
                                                  worker.labels().end());
  return absl::StrJoin(sorted, " ", absl::PairFormatter("="));
}

}  // namespace

absl::StatusOr<Output> Models(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   AskForRows(query, "ListModels", v1::ListModelsRequest(),
                              &v1::ListModelsResponse::mutable_models,
                              query.LimitOr(kEveryRow)));
  const auto draw = [&](Page& page) {
    Listing listing({{"MODEL", Column::kName},
                     {"STATE", Column::kWord, Need::kHigh},
                     {"RUNS", Column::kFigure, Need::kHigh},
                     {"WORKERS", Column::kFigure, Need::kHigh}},
                    query.now);
    for (const v1::ModelInfo& model : reply.models()) {
      listing.Add(model.name(),
                  {model.name(), FormatState(model.state()),
                   FormatCount(model.runs()), FormatCount(model.workers())},
                  model.activity());
    }
    listing.Draw("No models yet. `stepscope push` adds one.",
                 !reply.next_page_token().empty(), page);
  };
  return Present(query, reply, {}, draw, [&] { return Csv(reply.models()); });
}

absl::StatusOr<Output> Runs(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   AskForRows(query, "ListRuns", v1::ListRunsRequest(),
                              &v1::ListRunsResponse::mutable_runs,
                              query.LimitOr(kEveryRow)));
  const auto draw = [&](Page& page) {
    Listing listing({{"RUN", Column::kName},
                     {"STATE", Column::kWord, Need::kHigh},
                     {"WORKERS", Column::kFigure, Need::kHigh}},
                    query.now);
    for (const v1::RunInfo& run : reply.runs()) {
      listing.Add(
          run.name(),
          {run.name(), FormatState(run.state()), FormatCount(run.workers())},
          run.activity());
    }
    listing.Draw("No runs match.", !reply.next_page_token().empty(), page);
  };
  return Present(query, reply, {}, draw, [&] { return Csv(reply.runs()); });
}

absl::StatusOr<Output> Workers(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   AskForRows(query, "ListWorkers", v1::ListWorkersRequest(),
                              &v1::ListWorkersResponse::mutable_workers,
                              query.LimitOr(kEveryRow)));
  const auto draw = [&](Page& page) {
    Listing listing({{"RUN", Column::kName},
                     {"WORKER", Column::kName},
                     {"STATE", Column::kWord, Need::kHigh},
                     {"LABELS", Column::kName, Need::kMedium},
                     {"DEVICE", Column::kName, Need::kLow},
                     {"LAST STEP", Column::kFigure, Need::kHigh}},
                    query.now);
    for (const v1::WorkerInfo& worker : reply.workers()) {
      const v1::DeviceProperties& device = worker.device();
      listing.Add(
          absl::StrCat(worker.run(), "/", worker.name()),
          {worker.run(), worker.name(), FormatState(worker.state()),
           FormatLabels(worker),
           device.model().empty() ? device.type() : device.model(),
           worker.has_last_step() ? absl::StrCat(worker.last_step()) : ""},
          worker.activity());
    }
    listing.Draw("No workers match.", !reply.next_page_token().empty(), page);
  };
  return Present(query, reply, {}, draw, [&] { return Csv(reply.workers()); });
}

}  // namespace stepscope::cli
