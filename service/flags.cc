#include "service/flags.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "core/text/duration.h"
#include "deploy/version/version.h"

namespace stepscope {
namespace {

constexpr int kUsageError = 2;

absl::Duration PositiveDuration(const std::string& flag,
                                std::string_view text) {
  const absl::Duration duration =
      ReadDuration(text).value_or(absl::ZeroDuration());
  if (duration == absl::ZeroDuration() ||
      duration > absl::Hours(24) * 100'000) {
    throw CLI::ValidationError(
        flag, absl::StrCat(text, " is no duration such as 30s, 5m or 90d"));
  }
  return duration;
}

template <typename Target>
CLI::Option* AddDuration(CLI::App& app, const std::string& flag, Target& target,
                         const std::string& help) {
  return app
      .add_option_function<std::string>(
          flag,
          [flag, &target](const std::string& text) {
            target = PositiveDuration(flag, text);
          },
          help)
      ->type_name("DURATION");
}

template <typename Number>
void AddCount(CLI::App& app, const std::string& flag, Number& target,
              int64_t min, int64_t max, const std::string& help) {
  app.add_option(flag, target, help)
      ->check(CLI::Range(min, max).description(""))
      ->type_name("N");
}

void AddSize(CLI::App& app, const std::string& flag, size_t& target, size_t min,
             size_t max, const std::string& shown_default,
             const std::string& help) {
  app.add_option(flag, target, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(min, max).description(""))
      ->type_name("SIZE")
      ->default_str(shown_default);
}

void AddServerFlags(CLI::App& app, Flags& flags) {
  app.add_option("--listen", flags.listen,
                 "Where to serve gRPC; port 0 picks a free one")
      ->type_name("HOST:PORT");
  app.add_option("--store", flags.store,
                 "A folder, `memory` or a postgresql:// URL")
      ->type_name("WHERE");
  AddDuration(
      app, "--retention", flags.options.retention,
      "Drop history, and runs, older than this; by default keep them for ever");
  AddDuration(
      app, "--fold-after", flags.options.fold_after,
      "Fold a worker's steps into time windows once one has waited this long")
      ->default_str("5m");
  AddCount(app, "--fold-steps", flags.options.fold_steps, 1, 1'000'000,
           "Or once it has this many");
  AddDuration(app, "--drain-timeout", flags.drain_timeout,
              "How long a shutdown may take")
      ->default_str("10s");
  const std::map<std::string, LogLevel> levels = {
      {"debug", LogLevel::kDebug},
      {"info", LogLevel::kInfo},
      {"warning", LogLevel::kWarning},
      {"error", LogLevel::kError}};
  app.add_option_function<std::string>(
         "--log-level",
         [&flags, levels](const std::string& name) {
           flags.log_level = levels.at(name);
         },
         "The least that is logged")
      ->check(CLI::IsMember(levels))
      ->type_name("LEVEL")
      ->default_str("info");
}

void AddAccessFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Access");
  // An unset shell variable must not turn access control off.
  const CLI::Validator not_empty(
      [](const std::string& path) { return path.empty() ? "is empty" : ""; },
      "");
  const auto add_file = [&](const char* flag, std::string& path,
                            const char* help) {
    return app.add_option(flag, path, help)
        ->check(not_empty)
        ->type_name("FILE");
  };
  add_file("--tokens", flags.tokens,
           "Require one of these tokens, which `stepscope token` makes");
  CLI::Option* certificate =
      add_file("--tls-cert", flags.tls.certificate,
               "Serve both ports with TLS, with this PEM certificate chain");
  certificate->needs(
      add_file("--tls-key", flags.tls.key, "Its key")->needs(certificate));
  add_file("--tls-client-ca", flags.tls.client_ca,
           "Require a client certificate from one of these authorities")
      ->needs(certificate);
  app.add_flag("--insecure", flags.insecure,
               "Allow an address other than loopback without --tokens or "
               "--tls-client-ca, though anyone who can reach it may then push, "
               "read and delete");
}

void AddHttpFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("HTTP");
  app.add_option(
         "--http-listen", flags.http_listen,
         "Where to serve the dashboard, JSON and metrics; `off` for nowhere")
      ->type_name("HOST:PORT");
  app.add_option("--http-hosts", flags.http.hosts,
                 "Without --tokens, the names to answer to besides localhost "
                 "and addresses; * for any")
      ->delimiter(',')
      ->take_all()
      ->default_str("")
      ->type_name("NAME,...");
  AddDuration(app, "--http-timeout", flags.http.timeout,
              "For each of an idle connection, a request and a response")
      ->default_str("1m");
  AddCount(app, "--max-http-connections", flags.http.max_connections, 4, 10'000,
           "Open at once; a quarter of them may be running queries");
  AddDuration(app, "--metrics-window", flags.http.metrics.window,
              "The recent steps that a run's metrics describe")
      ->default_str("10m");
  AddCount(app, "--max-metric-series", flags.http.metrics.max_run_series, 0,
           1'000'000, "Series of runs in one scrape");
}

void AddLimits(CLI::App& app, Options& options) {
  app.option_defaults()->group("Limits");
  AddSize(app, "--memory-limit", options.memory_limit_bytes, 1 << 20, SIZE_MAX,
          "2GiB", "For requests in flight, pending commits and the cache");
  AddSize(app, "--max-request-bytes", options.max_request_bytes, 1, 1 << 30,
          "64MiB", "A request, after decompression");
  AddCount(app, "--max-step-events", options.import_limits.max_step_events, 1,
           500'000'000, "Events in a step");
  AddSize(app, "--max-trace-bytes", options.max_trace_bytes, 1, size_t{1} << 31,
          "256MiB", "A trace, unpacked");
  AddCount(app, "--max-trace-events", options.import_limits.max_trace_events, 1,
           500'000'000, "Events in all the steps of a request");
  AddCount(app, "--max-trace-steps", options.import_limits.max_trace_steps, 1,
           1'000'000, "Traced steps in a request");
  AddCount(app, "--max-nesting", options.import_limits.max_nesting, 1, 1000,
           "Levels of nested messages");
  // A stream's four names make one key, and PostgreSQL's are at most 2,700
  // bytes.
  AddCount(
      app, "--max-name-bytes", options.max_name_bytes, 8, 512,
      "The name of a model, run, worker or stream; a label's key or value");
  AddCount(app, "--max-labels", options.max_labels, 0, 1024,
           "Labels of a worker");
  AddCount(app, "--max-op-name-bytes", options.max_op_name_bytes, 32, 65'536,
           "An op's or kernel's name; a longer one is cut");
  AddCount(app, "--max-run-ops", options.catalog_limits.max_ops, 1, 100'000'000,
           "Distinct ops in a run; later ones add to (other)");
  AddCount(app, "--max-models", options.max_models, 1, INT32_MAX, "Models");
  AddCount(app, "--max-run-workers", options.max_run_workers, 1, INT32_MAX,
           "Workers in a run");
  AddCount(app, "--max-model-requests-per-second",
           options.max_model_requests_per_second, 1, INT32_MAX,
           "Pushes to one model; more are told to retry");
  AddSize(app, "--max-model-bytes-per-second",
          options.max_model_bytes_per_second, 1, SIZE_MAX, "4GiB",
          "The same for their size, after decompression");
  AddCount(app, "--max-connections", options.max_connections, 1, INT32_MAX,
           "Open gRPC connections");
  AddDuration(app, "--stall-timeout", options.stall_timeout,
              "For a gRPC client to go on with a request, take a reply or "
              "answer a ping")
      ->default_str("1m");
  AddDuration(app, "--query-timeout", options.query_timeout,
              "For a query, unless its own deadline is sooner")
      ->default_str("5m");
}

// CLI11 passes over a variable whose value fails its flag's checks.
void RefuseIgnoredVariables(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    const char* value = std::getenv(option->get_envname().c_str());
    if (option->empty() && value != nullptr && *value != '\0') {
      throw CLI::ValidationError(
          option->get_envname(),
          absl::StrCat(value, " is no valid ", option->get_name()));
    }
  }
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app(
      "The Stepscope server: training jobs push their steps, and anyone "
      "queries op tables.",
      "stepscoped");
  app.option_defaults()->always_capture_default()->take_last();
  app.set_config("--config", "",
                 "A TOML file of these flags, without their dashes")
      ->type_name("FILE");
  app.allow_config_extras(CLI::config_extras_mode::error);
  AddServerFlags(app, flags);
  AddAccessFlags(app, flags);
  AddHttpFlags(app, flags);
  AddLimits(app, flags.options);
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    option->envname(absl::StrCat(
        "STEPSCOPE_", absl::AsciiStrToUpper(absl::StrReplaceAll(
                          option->get_single_name(), {{"-", "_"}}))));
  }
  // Only now, so that it has no variable: STEPSCOPE_VERSION often names a tag.
  app.set_version_flag("--version", VersionLine("stepscoped"),
                       "Print the version and exit")
      ->group("OPTIONS");
  try {
    app.parse(argc, argv);
    RefuseIgnoredVariables(app);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::Error& error) {
    std::cerr << "stepscoped: " << error.what() << "; see --help\n";
    return kUsageError;
  }
  return flags;
}

}  // namespace stepscope
