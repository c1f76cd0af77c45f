// The flags of the commands that diagnose.
#include "client/cli/commands/diagnoses.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "client/cli/commands/ranks.h"
#include "client/cli/flags/parser.h"
#include "stepscope/v1/diagnosis.pb.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope::cli {
namespace {

CLI::App* AddDiagnosis(Parser& parser, const std::string& name,
                       const std::string& help, Parser::Command command) {
  CLI::App* app = parser.AddCommand(name, help, std::move(command));
  parser.AddSelector(app, Parser::Warmup::kAlwaysSkipped);
  parser.AddOutputFlags(app);
  return app;
}

// `diff`'s request, without the base's times, which move on under --watch.
struct DiffFlags {
  bool has_base() const { return request.has_base() || since || until; }

  // Whether the other side is all runs, and the base merely one of them.
  bool BaseIsPartOf(const Invocation& other) const {
    const v1::Selector& base = request.base();
    return !base.run().empty() && other.selector.run().empty() &&
           (base.model().empty() || base.model() == other.selector.model()) &&
           base.workers().empty() && base.labels().empty() && !since &&
           !until && !other.since && !other.until;
  }

  v1::CompareRequest RequestAt(absl::Time now) const {
    v1::CompareRequest result = request;
    v1::Selector& base = *result.mutable_base();
    if (since) SetTimestamp(since->At(now), *base.mutable_start_time());
    if (until) SetTimestamp(until->At(now), *base.mutable_end_time());
    return result;
  }

  v1::CompareRequest request;
  std::optional<Moment> since;
  std::optional<Moment> until;
};

void AddBaseFlags(CLI::App* app, DiffFlags& flags) {
  v1::CompareRequest& request = flags.request;
  app->option_defaults()->group("The base, to compare them with");
  AddValue(
      app, "--base", "RUN", "This run [default: as --run]", ParseName,
      [&](const std::string& run) { request.mutable_base()->set_run(run); });
  AddValue(app, "--base-model", "MODEL",
           "Another model; all its runs, unless --base names one", ParseName,
           [&](const std::string& model) {
             request.mutable_base()->set_model(model);
           });
  Repeatable(AddValue(app, "--base-worker", "WORKER",
                      "Only this worker [default: as --worker and --label]",
                      ParseName, [&](const std::string& worker) {
                        request.mutable_base()->add_workers(worker);
                      }));
  Repeatable(AddValue(
      app, "--base-label", "KEY=VALUE", "Only workers with this label",
      ParseLabel, [&](const auto& label) {
        (*request.mutable_base()->mutable_labels())[label.first] = label.second;
      }));
  AddValue(app, "--base-since", "TIME", "From this time", ParseMoment,
           Into(flags.since));
  AddValue(app, "--base-until", "TIME", "Before this time", ParseMoment,
           Into(flags.until));
  app->option_defaults()->group("OPTIONS");
}

void AddDiff(Parser& parser) {
  const auto flags = std::make_shared<DiffFlags>();
  CLI::App* app = parser.AddCommand(
      "diff", "What got slower: compare runs, times, workers or models",
      [=](const Query& query) {
        return Diff(query, flags->RequestAt(query.now));
      },
      [flags, &parser] {
        if (!flags->has_base())
          throw CLI::RequiredError("--base, or another --base-* flag,");
        CheckGroupFlags(flags->request);
        CheckRange(flags->since, flags->until, "--base-");
        if (flags->BaseIsPartOf(parser.invocation()))
          throw CLI::RequiredError("--run, the run to compare with --base,");
      });
  parser.AddSelector(app, Parser::Warmup::kAlwaysSkipped);
  AddBaseFlags(app, *flags);
  parser.AddOutputFlags(app, Format::kMarkdown);
  parser.AddLimit(app, "At most N rows; 0 for all [default: 20 in a table]");
  AddGroupFlags(app, flags->request);
  AddValue(app, "--fail-above", "PERCENT",
           "Exit with 3 if step time is credibly worse by more, as 5%",
           ParseChange,
           [=](double limit) { flags->request.set_fail_above(limit); });
}

void AddPeerLabel(CLI::App* app, std::string& label) {
  AddValue(app, "--peer-label", "KEY",
           "Peers share this label's value [default: told from their traces]",
           ParseName, Into(label));
}

void AddStragglers(Parser& parser) {
  const auto request = std::make_shared<v1::FindStragglersRequest>();
  CLI::App* app = AddDiagnosis(
      parser, "stragglers",
      "Which workers are slower than their peers, and why",
      [=](const Query& query) { return Stragglers(query, *request); });
  parser.AddLimit(app,
                  "At most N workers' scores; 0 for all [default: 20 in a "
                  "table]");
  AddPeerLabel(app, *request->mutable_peer_label());
  AddValue(app, "--min-slowdown", "PERCENT",
           "Accuse no one of less [default: 5%]", ParseChange,
           [=](double least) { request->set_min_slowdown(least); });
}

void AddShifts(Parser& parser) {
  const auto request = std::make_shared<v1::FindShiftsRequest>();
  CLI::App* app =
      AddDiagnosis(parser, "shifts",
                   "When step time changed for good, and what changed then",
                   [=](const Query& query) { return Shifts(query, *request); });
  AddValue(app, "--min-shift", "PERCENT",
           "Report no smaller change [default: 5%]", ParseChange,
           [=](double least) { request->set_min_shift(least); });
}

void AddDoctor(Parser& parser) {
  const auto request = std::make_shared<v1::GetFindingsRequest>();
  CLI::App* app = AddDiagnosis(
      parser, "doctor", "What is wrong, what it costs and what to do",
      [=](const Query& query) { return Doctor(query, *request); });
  AddPeerLabel(app, *request->mutable_peer_label());
}

void AddStatus(Parser& parser) {
  const auto request = std::make_shared<v1::GetRunStatusRequest>();
  const auto all_threads = std::make_shared<bool>(false);
  CLI::App* app = AddDiagnosis(
      parser, "status",
      "Whether a job runs, hangs or has died, and which worker is why",
      [=](const Query& query) {
        return RunStatus(query, *request, *all_threads);
      });
  app->get_option("--run")->description(
      "This run [default: the one that pushed last]");
  for (const char* flag : {"--since", "--until"})
    app->remove_option(app->get_option(flag));
  AddValue(app, "--attempt", "N",
           "This launch of it, from 1 [default: the newest]",
           ParsePositiveCount,
           [=](int32_t attempt) { request->set_attempt(attempt); });
  AddFlag(app, "--all-stacks", "Every stack whole, with the other threads",
          [=] { *all_threads = true; });
  parser.AddLimit(app, "At most N workers; 0 for all [default: 20 in a table]");
}

void AddCollectives(Parser& parser) {
  CLI::App* app = parser.AddQuery(
      "collectives",
      "Time in collectives as waiting and transfer, and who comes last",
      Collectives);
  app->get_option("--run")->description("This run [default: the newest]");
  parser.AddLimit(app, "At most N rows; 0 for all [default: 20 in a table]");
}

}  // namespace

void AddDiagnoses(Parser& parser) {
  AddDoctor(parser);
  AddStatus(parser);
  AddDiff(parser);
  AddStragglers(parser);
  AddCollectives(parser);
  AddShifts(parser);
}

}  // namespace stepscope::cli
