// The flags of `step`, `timeline` and `capture`.
#include "client/cli/commands/kept_steps.h"

#include <cstdint>
#include <memory>
#include <string>

#include "client/cli/flags/parser.h"
#include "stepscope/v1/kept_steps.pb.h"

namespace stepscope::cli {
namespace {

constexpr char kNewestRun[] =
    "Only this run [default: the newest that has the step]";

void AddStep(Parser& parser) {
  const auto request = std::make_shared<v1::GetStepRequest>();
  CLI::App* app = parser.AddQuery(
      "step", "One step: its timing, and its ops against a typical step's",
      [=](const Query& query) { return OneStep(query, *request); }, {},
      [=] { CheckGroupFlags(*request); });
  app->get_option("--run")->description(kNewestRun);
  AddValue(app, "STEP", "", "Its number [default: the newest kept step]",
           ParseStepNumber, [=](int64_t number) { request->set_step(number); });
  AddValue(app, "--base-step", "N", "Compare with this kept step instead",
           ParseStepNumber,
           [=](int64_t number) { request->set_base_step(number); });
  AddGroupFlags(app, *request);
  parser.AddLimit(app, "At most N rows; 0 for all [default: 20 in a table]");
}

void AddTimeline(Parser& parser) {
  const auto request = std::make_shared<v1::GetTimelineRequest>();
  const auto path = std::make_shared<std::string>();
  CLI::App* app = parser.AddCommand(
      "timeline", "Write a kept step as Chrome trace JSON, for Perfetto",
      [=](const Query& query) { return Timeline(query, *request, *path); });
  parser.AddSelector(app, Parser::Warmup::kFlag);
  app->get_option("--run")->description(kNewestRun);
  AddValue(app, "--step", "N", "Its number [default: the newest kept step]",
           ParseStepNumber, [=](int64_t number) { request->set_step(number); });
  AddValue(
      app, "-o,--output", "FILE",
      "Where to write it, gzipped if it ends in .gz [default: standard output]",
      ParsePath, Into(*path));
}

void AddCapture(Parser& parser) {
  const auto request = std::make_shared<v1::RequestCaptureRequest>();
  CLI::App* app = parser.AddCommand(
      "capture", "Make a running job trace its next steps, and wait for them",
      [=](const Query& query) { return Capture(query, *request); });
  AddValue(app, "MODEL", "", "The model", ParseName,
           Into(*request->mutable_model()))
      ->required();
  AddValue(app, "--run", "RUN", "This run [default: the one that pushed last]",
           ParseName, Into(*request->mutable_run()));
  AddValue(app, "--steps", "N", "How many steps [default: 1]",
           ParsePositiveCount,
           [=](int32_t steps) { request->set_steps(steps); });
  AddFlag(app, "--stack", "With Python frames, for --by source",
          [=] { request->set_stack(true); });
  parser.AddFormat(app);
}

}  // namespace

void AddKeptSteps(Parser& parser) {
  AddStep(parser);
  AddTimeline(parser);
  AddCapture(parser);
}

}  // namespace stepscope::cli
