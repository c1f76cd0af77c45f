// The flags of the commands that show what is stored.
#include <memory>
#include <string>

#include "client/cli/commands/commands.h"
#include "client/cli/commands/kept_steps.h"
#include "client/cli/flags/parser.h"
#include "stepscope/v1/compat.pb.h"
#include "stepscope/v1/history.pb.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {
namespace {

void AddListings(Parser& parser) {
  parser.AddOutputFlags(
      parser.AddLimit(parser.AddCommand("models", "List the models", Models)));
  parser.AddLimit(parser.AddQuery("runs", "List a model's runs", Runs));
  parser.AddLimit(
      parser.AddQuery("workers", "List a model's workers", Workers));
  parser.AddQuery("summary", "Step time, its breakdown, memory and FLOP rate",
                  Summary);
}

void AddTop(Parser& parser) {
  const auto request = std::make_shared<v1::GetOpTableRequest>();
  CLI::App* app = parser.AddQuery(
      "top", "Where the time and memory go, by op or by group",
      [=](const Query& query) { return Top(query, *request); }, {},
      [=] { CheckGroupFlags(*request); });
  parser.AddLimit(app,
                  "At most N rows; 0 for all [default: 20 a side in a table]");
  AddOpRowFlags(app, *request);
  AddGroupFlags(app, *request,
                {{"device", v1::GROUP_BY_DEVICE},
                 {"class", v1::GROUP_BY_DEVICE_CLASS},
                 {"~device-class", v1::GROUP_BY_DEVICE_CLASS},
                 {"worker", v1::GROUP_BY_WORKER}});
  AddChoice<v1::SortBy>(app, "--sort", "The order",
                        {{"self-time", v1::SORT_BY_SELF_TIME},
                         {"~self", v1::SORT_BY_SELF_TIME},
                         {"total-time", v1::SORT_BY_TOTAL_TIME},
                         {"~total", v1::SORT_BY_TOTAL_TIME},
                         {"avg-time", v1::SORT_BY_AVG_TIME},
                         {"~avg", v1::SORT_BY_AVG_TIME},
                         {"~average", v1::SORT_BY_AVG_TIME},
                         {"p99", v1::SORT_BY_P99},
                         {"occurrences", v1::SORT_BY_OCCURRENCES},
                         {"~calls", v1::SORT_BY_OCCURRENCES},
                         {"memory", v1::SORT_BY_MEMORY},
                         {"name", v1::SORT_BY_NAME},
                         {"type", v1::SORT_BY_TYPE},
                         {"run-order", v1::SORT_BY_RUN_ORDER},
                         {"graph-order", v1::SORT_BY_GRAPH_ORDER}},
                        [=](v1::SortBy key) { request->set_sort_by(key); });
  AddValue(app, "--cdf-cutoff", "FRACTION",
           "End each side where the cumulative share reaches this, as 90%",
           ParseFraction,
           [=](double share) { request->set_cdf_cutoff(share); });
}

void AddDetails(Parser& parser) {
  const auto name = std::make_shared<std::string>();
  CLI::App* op =
      parser.AddQuery("op", "One op in depth",
                      [=](const Query& query) { return Op(query, *name); });
  AddValue(op, "NAME", "", "The op's exact name", ParseName, Into(*name))
      ->required();
  parser.AddLimit(
      op, "At most N workers and shapes in a table; 0 for all [default: 10]");

  const auto filter = std::make_shared<std::string>();
  CLI::App* kernels = parser.AddQuery(
      "kernels", "An accelerator's kernels, by total time",
      [=](const Query& query) { return Kernels(query, *filter); });
  parser.AddLimit(kernels,
                  "At most N rows; 0 for all [default: 20 in a table]");
  AddFilter(kernels, "kernels or ops", *filter);

  const auto outputs = std::make_shared<bool>();
  const auto verbose = std::make_shared<bool>();
  CLI::App* tensors = parser.AddQuery(
      "tensors", "Tensor sizes and transfers, or every op's outputs",
      [=](const Query& query) {
        return *outputs ? Outputs(query) : Tensors(query, *verbose);
      },
      Format::kText);
  tensors->footer("--format text is TensorFlow's layout.");
  tensors->add_flag("--outputs", *outputs,
                    "List every op's outputs, in run order");
  tensors->add_flag("--verbose", *verbose, "Add each device's histogram")
      ->excludes("--outputs");
  parser.AddLimit(tensors, "At most N rows of --outputs; 0 for all");
}

void AddHistory(Parser& parser) {
  const auto list = std::make_shared<v1::ListStepsRequest>();
  const auto kept = std::make_shared<bool>();
  CLI::App* steps = parser.AddLimit(parser.AddQuery(
      "steps", "Single steps, of the last 14 days", [=](const Query& query) {
        return *kept ? KeptSteps(query) : Steps(query, *list);
      }));
  CLI::Option* newest = steps->add_flag_callback(
      "--newest-first", [=] { list->set_newest_first(true); },
      "Start with the newest");
  steps
      ->add_flag_callback(
          "--slowest", [=] { list->set_slowest(true); },
          "The longest steps, and where they were held up")
      ->excludes(newest);
  steps->add_flag("--kept", *kept, "The steps that have a timeline, and why")
      ->excludes(newest, "--slowest", "--limit");

  const auto request = std::make_shared<v1::GetTimeSeriesRequest>();
  CLI::App* app = parser.AddQuery(
      "series", "A metric by minute, hour or day",
      [=](const Query& query) { return Series(query, *request); }, {},
      [=] {
        const bool of_ops = request->metric() == v1::METRIC_OP_TIME;
        if (of_ops && request->ops().empty())
          throw CLI::RequiresError("--metric op-time", "--op");
        if (!of_ops && request->metric() != v1::METRIC_UNSPECIFIED &&
            !request->ops().empty())
          throw CLI::RequiresError("--op", "--metric op-time");
      });
  AddChoice<v1::Metric>(
      app, "--metric", "What to show",
      {{"step-time", v1::METRIC_STEP_TIME},
       {"throughput", v1::METRIC_THROUGHPUT},
       {"breakdown", v1::METRIC_BREAKDOWN},
       {"memory", v1::METRIC_MEMORY},
       {"op-time", v1::METRIC_OP_TIME}},
      [=](v1::Metric metric) { request->set_metric(metric); });
  Repeatable(AddValue(
      app, "--op", "NAME", "This op's self time per step; may be repeated",
      ParseName, [=](const std::string& op) { request->add_ops(op); }));
  AddFlag(app, "--per-worker", "Keep the workers apart",
          [=] { request->set_per_worker(true); });
  AddChoice<v1::Resolution>(
      app, "--resolution", "The length of a window",
      {{"minute", v1::RESOLUTION_MINUTE},
       {"hour", v1::RESOLUTION_HOUR},
       {"day", v1::RESOLUTION_DAY}},
      [=](v1::Resolution length) { request->set_resolution(length); });
}

void AddReport(Parser& parser) {
  const auto request = std::make_shared<v1::GetReportRequest>();
  CLI::App* app = parser.AddQuery(
      "report", "The text or CSV of TensorFlow's StatSummarizer",
      [=](const Query& query) { return Report(query, *request); },
      Format::kText);
  parser.AddLimit(app, "At most N rows in each section; 0 for all");
  AddValue(app, "--run-order-limit", "N", "Rows in run order [default: all]",
           ParseCount,
           [=](int32_t rows) { request->set_run_order_limit(rows); });
  AddValue(app, "--time-limit", "N", "Rows by time [default: 10]", ParseCount,
           [=](int32_t rows) { request->set_time_limit(rows); });
  AddValue(app, "--memory-limit", "N", "Rows by memory [default: 10]",
           ParseCount, [=](int32_t rows) { request->set_memory_limit(rows); });
  AddFlag(app, "--no-run-order", "Leave out the section in run order",
          [=] { request->set_show_run_order(false); });
  AddFlag(app, "--no-time", "Leave out the section by time",
          [=] { request->set_show_time(false); });
  AddFlag(app, "--no-memory", "Leave out the section by memory",
          [=] { request->set_show_memory(false); });
  AddFlag(app, "--no-type", "Leave out the section by type",
          [=] { request->set_show_type(false); });
  AddFlag(app, "--no-summary", "Leave out the closing summary",
          [=] { request->set_show_summary(false); });
}

void AddTensorFlowViews(Parser& parser) {
  const auto no_idle = std::make_shared<bool>();
  parser
      .AddLimit(parser.AddQuery(
          "tfstats", "The op table as TensorFlow's TfStatsDatabase",
          [=](const Query& query) { return TfStats(query, *no_idle); }))
      ->add_flag("--no-idle", *no_idle, "Show the table without idle time");
  AddReport(parser);
  parser.AddLimit(parser.AddQuery(
      "costs", "The cost graph as TensorFlow's OpPerformanceList", Costs));
}

}  // namespace

void AddQueries(Parser& parser) {
  AddListings(parser);
  AddTop(parser);
  AddDetails(parser);
  AddHistory(parser);
  AddTensorFlowViews(parser);
}

}  // namespace stepscope::cli
