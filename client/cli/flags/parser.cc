#include "client/cli/flags/parser.h"

#include <algorithm>
#include <iostream>

#include "absl/time/clock.h"
#include "client/cpp/channel.h"
#include "core/model/text.h"
#include "deploy/version/version.h"
#include "re2/re2.h"

namespace stepscope::cli {
namespace {

constexpr char kExitStatuses[] =
    "Exit status: 0 success, 1 failure, 2 bad usage, 3 a failed gate, "
    "4 a gate that cannot tell.";

// What is wrong with the first word that `app` had no use for; empty if none.
std::string UnknownWord(const CLI::App& app) {
  std::vector<std::string> words = app.remaining();
  std::erase(words, "--");
  if (words.empty()) return "";
  std::vector<std::string> names;
  if (words.front().starts_with('-')) {
    // Without its value, which may be a token.
    const std::string flag = words.front().substr(0, words.front().find('='));
    if (flag == "--model" && app.get_option_no_throw("MODEL") != nullptr)
      return "give the model as the first argument, without --model";
    for (const CLI::Option* option : app.get_options()) {
      for (const std::string& name : option->get_lnames())
        names.push_back("--" + name);
    }
    return absl::StrCat("no flag is named ", flag,
                        "; the nearest: ", NearestNames(flag, names, 1)[0]);
  }
  for (const CLI::App* command : app.get_subcommands({}))
    names.push_back(command->get_name());
  if (names.empty())
    return absl::StrCat("'", words.front(), "' is one argument too many");
  return absl::StrCat(
      "no command is named '", words.front(),
      "'; the nearest: ", NearestNames(words.front(), names, 1)[0]);
}

// The place of the next word that is neither a flag of `app` nor its value.
size_t SkipFlags(const CLI::App& app, const std::vector<const char*>& words,
                 size_t next) {
  while (next < words.size()) {
    const std::string word = words[next];
    if (!word.starts_with('-') || word == "--") break;
    const CLI::Option* flag = app.get_option_no_throw(word);
    next += flag != nullptr && flag->get_items_expected_min() > 0 ? 2 : 1;
  }
  return next;
}

absl::StatusOr<std::string> ParsePattern(std::string_view text) {
  const RE2 pattern(text, RE2::Quiet);
  if (pattern.ok()) return std::string(text);
  return absl::InvalidArgumentError(
      absl::StrCat("not an RE2 pattern: ", pattern.error()));
}

}  // namespace

void AddFilter(CLI::App* app, std::string_view names, std::string& filter) {
  AddValue(
      app, "--filter", "RE",
      absl::StrCat("Only ", names, " that this RE2 pattern matches part of"),
      ParsePattern, Into(filter));
}

void AddOpRowFlags(CLI::App* app, v1::GetOpTableRequest& request) {
  AddChoice<v1::Side>(app, "--side", "Only one side",
                      {{"host", v1::SIDE_HOST}, {"device", v1::SIDE_DEVICE}},
                      [&](v1::Side side) { request.set_side(side); });
  AddFlag(app, "--no-idle", "Leave idle time out of the rows and the shares",
          [&] { request.set_exclude_idle(true); });
  AddFilter(app, "ops, types or groups", *request.mutable_name_filter());
}

void CheckRange(const std::optional<Moment>& since,
                const std::optional<Moment>& until, std::string_view prefix) {
  const absl::Time now = absl::Now();
  if (since && until && since->At(now) > until->At(now)) {
    throw CLI::ValidationError(
        absl::StrCat(prefix, "since is later than ", prefix, "until"));
  }
}

Parser::Parser() {
  app_.require_subcommand(0, 1);
  app_.set_version_flag("--version", VersionLine("stepscope"),
                        "Print the version and exit");
  app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_.footer(absl::StrCat(
      "`stepscope COMMAND --help` lists a command's flags.\n", kExitStatuses));
  AddServerFlags(&app_);
}

std::variant<Invocation, ExitStatus> Parser::Parse(int argc,
                                                   const char* const* argv) {
  for (CLI::App* command : app_.get_subcommands({})) {
    if (command->get_name() != "token") AddServerFlags(command);
  }
  std::vector<const char*> words(argv, argv + argc);
  if (argc > 1 && std::string_view(argv[1]) == "help") {
    words.erase(words.begin() + 1);
    words.push_back("--help");
  }
  CutProgram(words);
  try {
    app_.parse(static_cast<int>(words.size()), words.data());
    if (run_.command && !app_.got_subcommand("token")) FindServer();
  } catch (const CLI::Success& help) {
    app_.exit(help);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    PrintError(Explain(error));
    return kBadUsage;
  }
  if (run_.command) return run_;
  std::cerr << app_.help();
  return kBadUsage;
}

// CLI11 would take some of the program's words for flags or lists.
void Parser::CutProgram(std::vector<const char*>& words) {
  const size_t command = SkipFlags(app_, words, 1);
  if (command >= words.size() || words[command] != program_app_->get_name())
    return;
  const size_t end = SkipFlags(*program_app_, words, command + 1);
  for (size_t i = end; i < words.size(); ++i) {
    if (i > end || std::string_view(words[i]) != "--")
      program_words_->emplace_back(words[i]);
  }
  words.resize(std::min(end, words.size()));
}

void Parser::FindServer() {
  const absl::StatusOr<std::string> address =
      push_internal::FindServer(run_.server.address);
  if (!address.ok())
    throw CLI::ValidationError(std::string(address.status().message()));
  run_.server.address = *address;
}

// A misspelt word comes first, since it is the cause of what CLI11 misses.
std::string Parser::Explain(const CLI::ParseError& error) const {
  std::string cause = UnknownWord(app_);
  std::string command;
  if (const auto chosen = app_.get_subcommands(); !chosen.empty()) {
    command = chosen[0]->get_name() + " ";
    if (cause.empty()) cause = UnknownWord(*chosen[0]);
  }
  return absl::StrCat(cause.empty() ? error.what() : cause, " (see `stepscope ",
                      command, "--help`)");
}

void Parser::AddServerFlags(CLI::App* app) {
  AddValue(app, "--server", "HOST:PORT",
           "The server [default: $STEPSCOPE_SERVER, else 127.0.0.1:7420]",
           ParseName, Into(run_.server.address))
      ->group("Connection");
  AddValue(app, "--timeout", "DURATION",
           "How long to wait for an answer [default: 1m]", ParseInterval,
           Into(run_.server.timeout))
      ->group("Connection");
  // No flag takes the token itself, which anyone could then read with `ps`.
  Credentials& credentials = run_.server.credentials;
  const auto add_file = [&](const char* name, const char* help,
                            std::string& path) {
    AddValue(app, name, "FILE", help, ParsePath, Into(path))
        ->group("Connection");
  };
  add_file("--token-file",
           "Holds the token [default: $STEPSCOPE_TOKEN, else the file "
           "$STEPSCOPE_TOKEN_FILE]",
           credentials.token_file);
  app->add_flag_callback(
         "--tls", [&] { credentials.tls = true; },
         "Use TLS; the next three imply it [default: $STEPSCOPE_TLS]")
      ->group("Connection");
  add_file("--tls-ca",
           "Trust this authority alone [default: $STEPSCOPE_TLS_CA, else the "
           "system's]",
           credentials.tls_ca);
  add_file("--tls-client-cert",
           "For mutual TLS [default: $STEPSCOPE_TLS_CLIENT_CERT]",
           credentials.tls_client_cert);
  add_file("--tls-client-key", "Its key [default: $STEPSCOPE_TLS_CLIENT_KEY]",
           credentials.tls_client_key);
}

CLI::App* Parser::AddCommand(const std::string& name, const std::string& help,
                             Command command, std::function<void()> check) {
  return app_.add_subcommand(name, help)
      ->group("Commands")
      ->footer(kExitStatuses)
      ->callback(
          [this, command = std::move(command), check = std::move(check)] {
            CheckRange(run_.since, run_.until, "--");
            check();
            run_.command = command;
          });
}

CLI::App* Parser::AddQuery(const std::string& name, const std::string& help,
                           Command command, std::optional<Format> extra_format,
                           std::function<void()> check) {
  CLI::App* app = AddCommand(name, help, std::move(command), std::move(check));
  AddSelector(app, Warmup::kFlag);
  AddOutputFlags(app, extra_format);
  return app;
}

void Parser::AddSelector(CLI::App* app, Warmup warmup) {
  v1::Selector& selector = run_.selector;
  AddValue(app, "MODEL", "", "The model", ParseName,
           Into(*selector.mutable_model()))
      ->required();
  app->option_defaults()->group("Which steps");
  AddValue(app, "--run", "RUN", "Only this run [default: all, merged]",
           ParseName, Into(*selector.mutable_run()));
  Repeatable(AddValue(
      app, "--worker", "WORKER", "Only this worker; may be repeated", ParseName,
      [&](const std::string& name) { selector.add_workers(name); }));
  Repeatable(AddValue(app, "--label", "KEY=VALUE",
                      "Only workers with this label; may be repeated",
                      ParseLabel, [&](const auto& label) {
                        (*selector.mutable_labels())[label.first] =
                            label.second;
                      }));
  AddValue(app, "--since", "TIME",
           "From this time: RFC 3339, a date (UTC), or ago, as 90m or 7d",
           ParseMoment, Into(run_.since));
  AddValue(app, "--until", "TIME", "Before this time", ParseMoment,
           Into(run_.until));
  if (warmup == Warmup::kAlwaysSkipped) app->option_defaults()->group("");
  AddFlag(app, "--skip-warmup", "Leave out each worker's first step",
          [&] { selector.set_skip_warmup(true); });
  app->option_defaults()->group("OPTIONS");
}

void Parser::AddFormat(CLI::App* app, std::optional<Format> extra_format) {
  Choices<Format> formats = {{"table", Format::kTable},
                             {"json", Format::kJson},
                             {"csv", Format::kCsv}};
  if (extra_format)
    formats.emplace_back(extra_format == Format::kText ? "text" : "markdown",
                         *extra_format);
  AddChoice(app, "--format", "The form of the output", formats,
            Into(run_.format));
}

void Parser::AddOutputFlags(CLI::App* app, std::optional<Format> extra_format) {
  AddFormat(app, extra_format);
  AddFlag(app, "--watch", "Redraw until interrupted",
          [this] { run_.watch = true; });
  AddValue(app, "--interval", "DURATION", "The pause of --watch [default: 2s]",
           ParseInterval, Into(run_.watch_interval))
      ->needs("--watch");
}

CLI::App* Parser::AddLimit(CLI::App* app, const std::string& help) {
  AddValue(app, "-n,--limit", "N", help, ParseCount, Into(run_.limit));
  return app;
}

}  // namespace stepscope::cli
