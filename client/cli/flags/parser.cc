#include "client/cli/flags/parser.h"

#include <cstdlib>
#include <iostream>

#include "deploy/version/version.h"

namespace stepscope::cli {

Parser::Parser() {
  app_.require_subcommand(0, 1);
  app_.set_version_flag("--version", VersionLine("stepscope"),
                        "Print the version and exit");
  app_.footer(
      "`stepscope COMMAND --help` lists a command's flags.\n"
      "Exit status: 0 success, 1 failure, 2 bad usage, 3 a failed gate.");
  if (const char* server = std::getenv("STEPSCOPE_SERVER");
      server != nullptr && *server != '\0') {
    run_.server.address = server;
  }
  AddServerFlags(&app_);
}

std::variant<Invocation, ExitStatus> Parser::Parse(int argc,
                                                   const char* const* argv) {
  for (CLI::App* command : app_.get_subcommands({})) {
    if (command->get_name() != "token") AddServerFlags(command);
  }
  try {
    app_.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app_.exit(help);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app_.get_subcommands();
    PrintError(absl::StrCat(error.what(), " (see `stepscope ",
                            chosen.empty() ? "" : chosen[0]->get_name() + " ",
                            "--help`)"));
    return kBadUsage;
  }
  if (run_.command) return run_;
  std::cerr << app_.help();
  return kBadUsage;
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
      ->callback(
          [this, command = std::move(command), check = std::move(check)] {
            check();
            run_.command = command;
          });
}

CLI::App* Parser::AddQuery(const std::string& name, const std::string& help,
                           Command command,
                           std::optional<Format> extra_format) {
  CLI::App* app = AddCommand(name, help, std::move(command));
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

void Parser::AddOutputFlags(CLI::App* app, std::optional<Format> extra_format) {
  Choices<Format> formats = {{"table", Format::kTable},
                             {"json", Format::kJson},
                             {"csv", Format::kCsv}};
  if (extra_format)
    formats.emplace_back(extra_format == Format::kText ? "text" : "markdown",
                         *extra_format);
  AddChoice(app, "--format", "The form of the output", formats,
            Into(run_.format));
  AddFlag(app, "--watch", "Redraw until interrupted",
          [this] { run_.watch = true; });
  AddValue(app, "--interval", "DURATION", "The pause of --watch [default: 2s]",
           ParseInterval, Into(run_.watch_interval));
}

CLI::App* Parser::AddLimit(CLI::App* app, const std::string& help) {
  AddValue(app, "-n,--limit", "N", help, ParseCount, Into(run_.limit));
  return app;
}

}  // namespace stepscope::cli
