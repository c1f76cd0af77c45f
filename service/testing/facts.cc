#include "service/testing/facts.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "service/api/admin.h"
#include "service/query/aggregate_queries.h"
#include "service/query/listings.h"
#include "service/query/step_list.h"
#include "service/query/summary_query.h"
#include "service/query/time_series.h"
#include "service/testing/requests.h"

namespace stepscope {
namespace {

template <typename Number>
double Real(Number number) {
  return static_cast<double>(number);
}

Facts Refusal(const absl::Status& status) {
  return {{"error", status.raw_code()}};
}

template <typename Request>
Request With(const v1::Selector& selector) {
  Request request;
  *request.mutable_selector() = selector;
  return request;
}

Facts RangeFacts(const v1::TimeRange& range) {
  Facts facts;
  if (range.has_start_time()) {
    facts["range start"] = Real(UsOf(range.start_time()));
  }
  if (range.has_end_time()) facts["range end"] = Real(UsOf(range.end_time()));
  return facts;
}

template <typename Message>
void TellCounts(const std::string& name, const Message& message, Facts& facts) {
  facts[name + "steps"] = Real(message.steps());
  facts[name + "timed_steps"] = Real(message.timed_steps());
  if (!message.has_first_step_time()) return;
  facts[name + "first"] = Real(UsOf(message.first_step_time()));
  facts[name + "last"] = Real(UsOf(message.last_step_time()));
}

void TellDurations(const std::string& name, const v1::TimeDistribution& time,
                   Facts& facts) {
  if (time.has_avg_us()) facts[name + " avg"] = time.avg_us();
  if (time.has_max_us()) facts[name + " max"] = time.max_us();
}

void TellActivity(const std::string& name, const v1::Activity& activity,
                  Facts& facts) {
  TellCounts(name + " ", activity, facts);
  facts[name + " last_push"] = Real(UsOf(activity.last_push_time()));
}

}  // namespace

Facts OpTableFacts(Context& context, const v1::Selector& selector) {
  const auto reply = GetOpTable(context, With<v1::GetOpTableRequest>(selector));
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts = RangeFacts(reply->range());
  facts["steps"] = Real(reply->steps());
  for (const v1::OpRow& row : reply->rows()) {
    facts[row.name() + " self"] += row.self_time_us();
    if (row.kind() == v1::OP_KIND_IDLE) continue;
    facts[row.name() + " occurrences"] = Real(row.occurrences());
    facts[row.name() + " max"] = row.max_us();
    facts[row.name() + " first"] = row.first_us();
  }
  return facts;
}

Facts SummaryFacts(Context& context, const v1::Selector& selector) {
  const auto reply = GetSummary(context, With<v1::GetSummaryRequest>(selector));
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts = RangeFacts(reply->range());
  TellCounts("", *reply, facts);
  TellDurations("step_time", reply->step_time(), facts);
  TellDurations("traced_step_time", reply->traced_step_time(), facts);
  facts["workers"] = Real(reply->workers());
  if (reply->has_examples_per_second()) {
    facts["examples_per_second"] = reply->examples_per_second();
  }
  return facts;
}

Facts TimeSeriesFacts(Context& context,
                      const v1::GetTimeSeriesRequest& request) {
  const auto reply = GetTimeSeries(context, request);
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts;
  for (const v1::Series& series : reply->series()) {
    // Percentiles are estimates, and the steps have only compute and idle.
    if (series.name().starts_with("step_time_p")) continue;
    for (const v1::Point& point : series.points()) {
      if (request.metric() == v1::METRIC_BREAKDOWN && point.value() == 0) {
        continue;
      }
      const std::string name =
          absl::StrCat(series.run(), "/", series.worker(), " ", series.name(),
                       "@", UsOf(point.time()));
      facts[name] += point.value();
      facts[name + " steps"] += Real(point.steps());
    }
  }
  return facts;
}

Facts StepFacts(Context& context, v1::ListStepsRequest request) {
  std::vector<v1::StepRow> rows;
  do {
    const auto page = ListSteps(context, request);
    if (!page.ok()) return Refusal(page.status());
    if (request.page_size() > 0 &&
        std::cmp_greater(page->steps_size(), request.page_size())) {
      return {{"rows on one page", page->steps_size()}};
    }
    rows.insert(rows.end(), page->steps().begin(), page->steps().end());
    request.set_page_token(page->next_page_token());
  } while (!request.page_token().empty());
  if (request.newest_first()) std::ranges::reverse(rows);

  Facts facts;
  for (size_t i = 0; i < rows.size(); ++i) {
    const v1::StepRow& row = rows[i];
    const std::string name = absl::StrCat(i, " ", row.run(), "/", row.worker());
    facts[name + " time"] = Real(UsOf(row.time()));
    facts[name + " duration"] = row.duration_us();
    facts[name + " warmup"] = Real(row.warmup());
    if (row.has_step()) facts[name + " step"] = Real(row.step());
    if (row.has_examples()) facts[name + " examples"] = Real(row.examples());
    if (row.has_breakdown()) {
      facts[name + " compute"] = row.breakdown().compute_us();
    }
  }
  return facts;
}

Facts ModelFacts(Context& context) {
  const auto reply = GetModels(context, {});
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts;
  for (const v1::ModelInfo& model : reply->models()) {
    facts[model.name() + " runs"] = Real(model.runs());
    facts[model.name() + " workers"] = Real(model.workers());
    TellActivity(model.name(), model.activity(), facts);
  }
  return facts;
}

Facts RunFacts(Context& context, const v1::Selector& selector) {
  const auto reply = GetRuns(context, With<v1::ListRunsRequest>(selector));
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts;
  for (const v1::RunInfo& run : reply->runs()) {
    facts[run.name() + " workers"] = Real(run.workers());
    TellActivity(run.name(), run.activity(), facts);
  }
  return facts;
}

Facts WorkerFacts(Context& context, const v1::Selector& selector) {
  const auto reply =
      GetWorkers(context, With<v1::ListWorkersRequest>(selector));
  if (!reply.ok()) return Refusal(reply.status());
  Facts facts;
  for (const v1::WorkerInfo& worker : reply->workers()) {
    const std::string name = worker.run() + "/" + worker.name();
    TellActivity(name, worker.activity(), facts);
    for (const auto& [key, value] : worker.labels()) {
      facts[absl::StrCat(name, " ", key, "=", value)] = 1;
    }
    if (worker.has_last_step()) {
      facts[name + " last_step"] = Real(worker.last_step());
    }
  }
  return facts;
}

Facts DeletionFacts(Context& context, const std::string& model,
                    const std::string& run) {
  const auto facts_of = [](const auto& reply) {
    return reply.ok() ? Facts{{"steps", Real(reply->steps())}}
                      : Refusal(reply.status());
  };
  if (run.empty()) {
    v1::DeleteModelRequest request;
    request.set_model(model);
    return facts_of(HandleDeleteModel(context, request));
  }
  v1::DeleteRunRequest request;
  request.set_model(model);
  request.set_run(run);
  return facts_of(HandleDeleteRun(context, request));
}

std::string Differences(const Facts& actual, const Facts& expected) {
  constexpr double kRounding = 1e-5;
  std::string lines;
  for (const auto& [name, value] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end()) {
      absl::StrAppendFormat(&lines, "%s: missing, not %f\n", name, value);
    } else if (!(std::abs(found->second - value) <= kRounding)) {
      absl::StrAppendFormat(&lines, "%s: %f, not %f\n", name, found->second,
                            value);
    }
  }
  for (const auto& [name, value] : actual) {
    if (expected.contains(name)) continue;
    absl::StrAppendFormat(&lines, "%s: %f, unexpected\n", name, value);
  }
  return lines;
}

}  // namespace stepscope
