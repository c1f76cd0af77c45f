#include "client/cli/run/verdict.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/commands/changes.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/diagnoses.h"
#include "client/cli/render/units.h"
#include "client/cli/run/layers.h"
#include "core/base/status_macros.h"
#include "stepscope/v1/listing.pb.h"
#include "stepscope/v1/ranks.pb.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope::cli {
namespace {

using SummaryReply = v1::GetSummaryResponse;

constexpr int kShownLayers = 5;
constexpr int kWholeScopes = 64;  // A depth.
// If the shown layers have less of all, repeated ones are folded.
constexpr double kLeastShownShare = 0.5;
// The word of a killed process comes from its helper, a moment later.
constexpr absl::Duration kLongestWaitForEnding = absl::Seconds(2);

absl::StatusOr<v1::RunState> AwaitEnding(const Query& query) {
  const absl::Time deadline = absl::Now() + kLongestWaitForEnding;
  while (true) {
    ASSIGN_OR_RETURN(const auto status,
                     Ask<v1::GetRunStatusResponse>(query, "GetRunStatus",
                                                   v1::GetRunStatusRequest()));
    const bool is_alive =
        std::ranges::any_of(status.workers(), [](const v1::WorkerStatus& each) {
          return each.state() == v1::RUN_STATE_RUNNING ||
                 each.state() == v1::RUN_STATE_HUNG;
        });
    if (!is_alive || absl::Now() > deadline) return status.state();
    absl::SleepFor(absl::Milliseconds(50));
  }
}

absl::Status DrawTitle(const Query& query, v1::RunState state, Page& page) {
  ASSIGN_OR_RETURN(
      const auto reply,
      AskForRows(query, "ListWorkers", v1::ListWorkersRequest(),
                 &v1::ListWorkersResponse::mutable_workers, kEveryRow));
  if (reply.workers().empty()) return absl::NotFoundError("the run has gone");
  const auto [least, most] = std::ranges::minmax(
      reply.workers() | std::views::transform([](const v1::WorkerInfo& worker) {
        return std::max(worker.activity().timed_steps(),
                        worker.activity().steps());
      }));
  std::string line = absl::StrCat(
      "stepscope: ", query.selector.model(), ", run ", query.selector.run(),
      ": ", least < most ? FormatCount(least) + " to " : "",
      CountOf(most, "step"));
  if (reply.workers_size() > 1)
    absl::StrAppend(&line, " on each of ", reply.workers_size(), " workers");
  if (state != v1::RUN_STATE_UNSPECIFIED)
    absl::StrAppend(&line, ", ", FormatState(state));
  page.AddLine(line);
  return absl::OkStatus();
}

// Empty if the job counts neither.
std::string Throughput(const SummaryReply& summary) {
  std::vector<std::string> parts;
  if (summary.has_examples_per_second())
    parts.push_back(FormatNumber(summary.examples_per_second()) +
                    " examples/s");
  if (summary.has_tokens_per_second())
    parts.push_back(FormatNumber(summary.tokens_per_second()) + " tokens/s");
  return absl::StrJoin(parts, ", ");
}

Table PaceTable(const SummaryReply& summary) {
  Table table({{"", Column::kWord}, {"", Column::kName}});
  const v1::TimeDistribution& time = summary.step_time();
  if (time.avg_us() <= 0) return table;
  table.AddRow(
      {"Step time",
       absl::StrCat(FormatMicros(time.avg_us()), " on average; median ",
                    FormatMicros(time.p50_us()), ", longest ",
                    FormatMicros(time.max_us()))});
  const std::string throughput = Throughput(summary);
  table.AddRow(
      {"Throughput", absl::StrCat(FormatNumber(1e6 / time.avg_us()), " steps/s",
                                  throughput.empty() ? "" : ", ", throughput)});
  if (summary.has_mfu()) table.AddRow({"MFU", FormatFraction(summary.mfu())});
  return table;
}

double SumUs(auto&& layers) {
  double sum_us = 0;
  for (const Layer& layer : layers) sum_us += layer.time_per_step_us;
  return sum_us;
}

absl::Status DrawLayers(const Query& query, const SummaryReply& summary,
                        Page& page) {
  const bool has_device = summary.device_time_per_step_us() > 0;
  v1::GetOpTableRequest request;
  request.set_side(has_device ? v1::SIDE_DEVICE : v1::SIDE_HOST);
  request.set_exclude_idle(true);
  request.set_group_by(v1::GROUP_BY_NAME_SCOPE);
  request.set_scope_depth(kWholeScopes);
  const auto ask = [&] {
    return AskForRows(query, "GetOpTable", request,
                      &v1::GetOpTableResponse::mutable_rows, kEveryRow);
  };
  std::vector<Layer> layers;
  for (const bool fold : {false, true}) {
    request.set_fold_layers(fold);
    ASSIGN_OR_RETURN(const v1::GetOpTableResponse reply, ask());
    layers = ChooseLayers(reply.rows());
    if (SumUs(layers | std::views::take(kShownLayers)) >=
        kLeastShownShare * SumUs(layers))
      break;
  }
  const bool has_layers = layers.size() > 1;
  if (!has_layers) {
    request.set_group_by(v1::GROUP_BY_TYPE);
    request.clear_scope_depth();
    request.clear_fold_layers();
    ASSIGN_OR_RETURN(const v1::GetOpTableResponse reply, ask());
    layers.clear();
    for (const v1::OpRow& row : reply.rows()) {
      if (row.kind() != v1::OP_KIND_INPUT)
        layers.push_back({row.name(), row.self_time_per_step_us()});
    }
  }
  Table table({{has_layers ? "TOP LAYERS" : "TOP OPS", Column::kName},
               {has_device ? "DEVICE TIME" : "TIME"},
               {"SHARE"}});
  const double all_us = SumUs(layers);
  for (const Layer& layer : layers | std::views::take(kShownLayers)) {
    if (layer.time_per_step_us <= 0) break;
    table.AddRow({layer.name, FormatMicros(layer.time_per_step_us),
                  FormatFraction(layer.time_per_step_us / all_us)});
  }
  page.AddTable(table);
  return absl::OkStatus();
}

// The run that began last before this one, of those with steps past warm-up.
absl::StatusOr<std::string> FindPreviousRun(Query query) {
  const std::string own = query.selector.run();
  query.selector.clear_run();
  ASSIGN_OR_RETURN(auto reply,
                   AskForRows(query, "ListRuns", v1::ListRunsRequest(),
                              &v1::ListRunsResponse::mutable_runs, kEveryRow));
  auto& runs = *reply.mutable_runs();
  std::ranges::sort(runs, std::greater(), [](const v1::RunInfo& run) {
    return ToTime(run.activity().first_step_time());
  });
  const auto previous =
      std::find_if(std::ranges::find(runs, own, &v1::RunInfo::name), runs.end(),
                   [&](const v1::RunInfo& run) {
                     return run.name() != own &&
                            std::max(run.activity().timed_steps(),
                                     run.activity().steps()) > run.workers();
                   });
  return previous == runs.end() ? "" : previous->name();
}

std::string DescribeChange(const v1::TimeChange& time) {
  const std::string figures = absl::StrCat(
      FormatMicros(time.base_us()), " to ", FormatMicros(time.new_us()), " (",
      Signed(time.relative_change(), FormatFraction), ")");
  switch (time.verdict()) {
    case v1::VERDICT_INCREASED:
      return absl::StrCat("steps are slower, from ", figures, ".");
    case v1::VERDICT_DECREASED:
      return absl::StrCat("steps are faster, from ", figures, ".");
    default:
      return absl::StrCat("step time went from ", figures,
                          ", which noise could explain.");
  }
}

absl::Status DrawChange(const Query& query, const SummaryReply& summary,
                        Page& page) {
  ASSIGN_OR_RETURN(const std::string previous, FindPreviousRun(query));
  if (previous.empty()) return absl::OkStatus();
  Query base = query;
  base.selector.set_run(previous);
  v1::CompareRequest request;
  *request.mutable_base() = base.selector;
  request.set_page_size(1);
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::CompareResponse>(query, "Compare", request));
  ASSIGN_OR_RETURN(
      const auto before,
      Ask<SummaryReply>(base, "GetSummary", v1::GetSummaryRequest()));
  if (!reply.has_step_time()) return absl::OkStatus();
  // A larger batch makes steps slower, and may make the job faster.
  const std::string throughput =
      Throughput(summary).empty() ? "" : Throughput(before);
  page.AddGap();
  page.AddLine(absl::StrCat(
      "Since the previous run, ", previous, ", ",
      DescribeChange(reply.step_time()),
      throughput.empty() ? "" : " That run did " + throughput + "."));
  page.AddTable(LabelChangeTable(reply, "PREVIOUS", "NOW"));
  return absl::OkStatus();
}

}  // namespace

absl::Status DrawVerdict(const Query& query, Page& page) {
  ASSIGN_OR_RETURN(const v1::RunState state, AwaitEnding(query));
  RETURN_IF_ERROR(DrawTitle(query, state, page));
  Query warm = query;
  warm.selector.set_skip_warmup(true);
  ASSIGN_OR_RETURN(
      const auto summary,
      Ask<SummaryReply>(warm, "GetSummary", v1::GetSummaryRequest()));
  page.AddTable(PaceTable(summary));
  page.AddTable(WallTimeTable(summary.wall_time()));
  if (summary.steps() > 0) RETURN_IF_ERROR(DrawLayers(warm, summary, page));
  ASSIGN_OR_RETURN(const auto findings,
                   Ask<v1::GetFindingsResponse>(query, "GetFindings",
                                                v1::GetFindingsRequest()));
  AddFindings(findings, page);
  return DrawChange(warm, summary, page);
}

}  // namespace stepscope::cli
