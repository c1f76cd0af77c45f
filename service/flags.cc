#include "service/flags.h"

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "core/model/text.h"
#include "core/text/duration.h"
#include "core/text/printable.h"
#include "deploy/version/version.h"
#include "re2/re2.h"

namespace stepscope {
namespace {

constexpr int kUsageError = 2;
constexpr size_t kMaxSize = size_t{1} << 50;

// STEPSCOPE_MAX_LABELS for --max-labels.
std::string VariableOf(std::string_view flag) {
  return absl::StrCat("STEPSCOPE_", absl::AsciiStrToUpper(absl::StrReplaceAll(
                                        flag.substr(2), {{"-", "_"}})));
}

// A flag whose text goes to `store`, which says whether it is what is `wanted`.
template <typename Store>
CLI::Option* AddValue(CLI::App& app, const std::string& flag,
                      const std::string& help, const std::string& wanted,
                      const Store& store) {
  const auto take = [=](const std::string& text) {
    if (store(text)) return;
    const std::string variable = VariableOf(flag);
    const char* value = std::getenv(variable.c_str());
    throw CLI::ValidationError(
        value != nullptr && text == value ? variable : flag,
        absl::StrCat("expected ", wanted, ", not '", text, "'"));
  };
  return app.add_option_function<std::string>(flag, take, help);
}

// As a flag would give it, such as 14d.
std::string DurationText(absl::Duration duration) {
  absl::Duration rest;
  const int64_t days = absl::IDivDuration(duration, absl::Hours(24), &rest);
  return rest == absl::ZeroDuration() ? absl::StrCat(days, "d")
                                      : absl::FormatDuration(duration);
}

template <typename Target>
void AddDuration(CLI::App& app, const std::string& flag, Target& target,
                 const std::string& help) {
  const std::optional<absl::Duration> usual = target;
  AddValue(app, flag, help, "a duration such as 30s, 5m or 90d",
           [&target](const std::string& text) {
             const absl::Duration duration =
                 ReadDuration(text).value_or(absl::ZeroDuration());
             target = duration;
             return duration > absl::ZeroDuration() &&
                    duration <= absl::Hours(24) * 100'000;
           })
      ->type_name("DURATION")
      ->default_str(usual ? DurationText(*usual) : "");
}

template <typename Number>
void AddCount(CLI::App& app, const std::string& flag, Number& target,
              int64_t min, int64_t max, const std::string& help) {
  AddValue(app, flag, help,
           absl::StrCat("a whole number from ", min, " to ", max),
           [=, &target](const std::string& text) {
             // TOML groups digits, as in 10_000.
             return absl::SimpleAtoi(absl::StrReplaceAll(text, {{"_", ""}}),
                                     &target) &&
                    std::cmp_greater_equal(target, min) &&
                    std::cmp_less_equal(target, max);
           })
      ->type_name("N")
      ->default_str(absl::StrCat(target));
}

// As a flag would give it, such as 64MiB.
std::string SizeText(size_t bytes) {
  const char* unit = "";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB", "PiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return absl::StrCat(bytes, unit);
}

void AddSize(CLI::App& app, const std::string& flag, size_t& target, size_t min,
             size_t max, const std::string& help) {
  AddValue(app, flag, help,
           absl::StrCat("a whole number of bytes, MB, MiB or the like, from ",
                        SizeText(min), " to ", SizeText(max)),
           [=, &target](std::string text) {
             try {
               CLI::AsSizeValue(/*kb_is_1000=*/true)(text);
             } catch (const CLI::ValidationError&) {
               return false;
             }
             return absl::SimpleAtoi(text, &target) && target >= min &&
                    target <= max;
           })
      ->type_name("SIZE")
      ->default_str(SizeText(target));
}

// One committer cannot keep up with more, and affinity hides a CPU quota.
size_t DefaultThreads() {
  constexpr int kMost = 16;
  cpu_set_t cores;
  // It fails where there are more cores than the set can hold.
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return kMost;
  return std::min(CPU_COUNT(&cores), kMost);
}

void AddServerFlags(CLI::App& app, Flags& flags) {
  app.add_option("--listen", flags.listen,
                 "Where to serve gRPC, for jobs and the command line; port 0 "
                 "picks a free one")
      ->type_name("HOST:PORT");
  app.add_option(
         "--http-listen", flags.http_listen,
         "Where to serve the dashboard, JSON and metrics; `off` for nowhere")
      ->type_name("HOST:PORT");
  app.add_option("--store", flags.store,
                 "Where to keep the data: a folder for SQLite, a postgresql:// "
                 "URL, or `memory`, which is lost at exit")
      ->type_name("WHERE");
  AddDuration(
      app, "--retention", flags.options.retention,
      "Drop history, and runs, older than this; by default keep them for ever");
  AddSize(app, "--kept-steps-bytes", flags.options.kept_steps_bytes, 0,
          size_t{1} << 40,
          "Room in each run for the timelines of single steps; 0 for none");
  AddDuration(app, "--kept-steps-age", flags.options.kept_steps_age,
              "Drop a step's timeline once it is this old");
  AddValue(app, "--notify",
           "Post JSON here when a run hangs, fails, loses a worker or slows "
           "down, as to a Slack webhook",
           "an http or https URL",
           [&flags](const std::string& text) {
             flags.notify = Webhook::Parse(text);
             return flags.notify.has_value();
           })
      ->type_name("URL");
  AddValue(app, "--confirm-date",
           "Today's date, as YYYY-MM-DD, for when the log says that the clock "
           "disagrees with the calendar. History then ages to match the clock "
           "at once",
           "a date such as 2026-12-30",
           [&flags](const std::string& text) {
             return absl::ParseCivilTime(
                 text, &flags.options.confirmed_date.emplace());
           })
      ->type_name("DATE");
  AddDuration(app, "--fold-after", flags.options.fold_after,
              "Compact a worker's new steps into statistics once one has "
              "waited this long; no total changes");
  AddCount(app, "--fold-steps", flags.options.fold_steps, 1, 1'000'000,
           "Also compact them once this many are waiting");
  flags.options.threads = DefaultThreads();
  AddCount(app, "--threads", flags.options.threads, 1, 1024,
           "How many cores to use; by default those that the process may run "
           "on, up to 16");
  AddDuration(app, "--drain-timeout", flags.drain_timeout,
              "How long a shutdown may take");
  app.add_option("--lease", flags.options.lease,
                 "For `stepscope run`: write the address into this file, and "
                 "stop once no job has it locked")
      ->type_name("FILE");
  const std::map<std::string, LogLevel> levels = {
      {"debug", LogLevel::kDebug},
      {"info", LogLevel::kInfo},
      {"warning", LogLevel::kWarning},
      {"error", LogLevel::kError}};
  AddValue(app, "--log-level",
           "The least that is logged: debug, info, warning or error",
           "one of debug, info, warning, error",
           [&flags, levels](const std::string& name) {
             const auto level = levels.find(absl::AsciiStrToLower(name));
             if (level != levels.end()) flags.log_level = level->second;
             return level != levels.end();
           })
      ->type_name("LEVEL")
      ->default_str("info");
}

void AddAccessFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Access");
  const auto add_file = [&](const char* flag, std::string& path,
                            const char* help) {
    return app.add_option(flag, path, help)->type_name("FILE");
  };
  add_file(
      "--tokens", flags.tokens,
      "Require one of the tokens in this file, which `stepscope token` writes");
  CLI::Option* certificate =
      add_file("--tls-cert", flags.tls.certificate,
               "Serve both ports with TLS, with this PEM certificate and its "
               "chain; needs --tls-key");
  certificate->needs(add_file("--tls-key", flags.tls.key,
                              "The unencrypted PEM key of --tls-cert")
                         ->needs(certificate));
  add_file("--tls-client-ca", flags.tls.client_ca,
           "Require a client certificate from one of the authorities in this "
           "PEM file; needs --tls-cert")
      ->needs(certificate);
  app.add_flag("--insecure", flags.insecure,
               "Allow an address other than loopback without --tokens or "
               "--tls-client-ca, though anyone who can reach it may then push, "
               "read and delete");
}

void AddHttpFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("HTTP");
  app.add_option(
         "--http-hosts", flags.http.hosts,
         "Without --tokens, the host names to answer to besides localhost "
         "and IP addresses; * for any")
      ->delimiter(',')
      ->take_all()
      ->default_str("")
      ->type_name("NAME,...");
  AddDuration(
      app, "--http-timeout", flags.http.timeout,
      "How long a connection may idle, a request take, or a response take");
  AddCount(app, "--max-http-connections", flags.http.max_connections, 4, 10'000,
           "The most open HTTP connections; a quarter of them may be running "
           "queries");
  AddDuration(app, "--metrics-window", flags.http.metrics.window,
              "How far back a run's figures in /metrics look");
  AddCount(app, "--max-metric-series", flags.http.metrics.max_run_series, 0,
           1'000'000, "The most series about runs in one scrape of /metrics");
}

void AddLimits(CLI::App& app, Options& options) {
  app.option_defaults()->group("Limits (the most that is allowed)");
  AddSize(app, "--memory-limit", options.memory_limit_bytes, 1 << 20, kMaxSize,
          "Memory for the whole server; it also bounds one "
          "request, and the detail that a run keeps");
  AddSize(app, "--max-request-bytes", options.max_request_bytes, 1, 1 << 30,
          "Size of a request, after decompression");
  AddCount(app, "--max-step-events", options.import_limits.max_step_events, 1,
           500'000'000, "Events in a step");
  AddSize(app, "--max-trace-bytes", options.max_trace_bytes, 1, size_t{1} << 31,
          "Size of a trace in a request, once unpacked");
  AddCount(app, "--max-trace-events", options.import_limits.max_trace_events, 1,
           500'000'000, "Events in all the steps of a request");
  AddCount(app, "--max-trace-steps", options.import_limits.max_trace_steps, 1,
           1'000'000, "Traced steps in a request");
  AddCount(app, "--max-nesting", options.import_limits.max_nesting, 1, 1000,
           "Levels of nesting in a request's protobuf or JSON");
  // A stream's four names make one key, and PostgreSQL's are at most 2,700
  // bytes.
  AddSize(app, "--max-name-bytes", options.max_name_bytes, 8, 512,
          "Length of the name of a model, run, worker or stream, and of a "
          "label's key or value");
  AddCount(app, "--max-labels", options.max_labels, 0, 1024,
           "Labels of a worker");
  AddSize(app, "--max-op-name-bytes", options.max_op_name_bytes, 32, 65'536,
          "Length of an op's or kernel's name; a longer one is cut");
  AddCount(app, "--max-run-ops", options.catalog_limits.max_ops, 1, 100'000'000,
           "Distinct ops in a run, past which they add to (other); likewise "
           "their scopes and shapes, and graph nodes");
  AddCount(app, "--max-models", options.max_models, 1, INT32_MAX,
           "Models in the store");
  AddCount(app, "--max-run-workers", options.max_run_workers, 1, INT32_MAX,
           "Workers in a run");
  AddCount(app, "--max-model-requests-per-second",
           options.max_model_requests_per_second, 1, INT32_MAX,
           "Pushes a second to one model; more are told to retry");
  AddSize(app, "--max-model-bytes-per-second",
          options.max_model_bytes_per_second, 1, kMaxSize,
          "Bytes a second to one model, after decompression; more are told to "
          "retry");
  AddCount(app, "--max-connections", options.max_connections, 1, INT32_MAX,
           "Open gRPC connections");
  AddDuration(app, "--stall-timeout", options.stall_timeout,
              "Time for a gRPC client to go on with a request, take a reply or "
              "answer a ping");
  AddDuration(app, "--query-timeout", options.query_timeout,
              "Time for a query, unless its own deadline is sooner");
}

// Without its dashes.
std::string NearestFlag(const CLI::App& app, std::string_view name) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    names.push_back(option->get_single_name());
  }
  return NearestNames(name, names, 1).front();
}

// Text that is pasted from a page or a document has spaces that only look
// ordinary, and marks that do not show. In quotes they may be meant.
std::string WithPlainSpaces(const std::string& text) {
  static const LazyRE2 kPiece = {
      R"((#.*|"(?:\\.|[^"\n])*"|'[^'\n]*')|(\p{Zs})|(\p{Cf})|(\C))"};
  std::string plain;
  std::string_view rest = text;
  for (std::string_view whole, space, mark, byte;
       RE2::Consume(&rest, *kPiece, &whole, &space, &mark, &byte);) {
    absl::StrAppend(&plain, whole, space.empty() ? "" : " ", byte);
  }
  return plain;
}

// CLI11's reader of TOML, which alone would take such characters for part of a
// value, keep the last word of one without quotes, and not say what is wrong.
class ConfigFile final : public CLI::ConfigTOML {
 public:
  explicit ConfigFile(const CLI::App& app) : app_(app) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    const std::string text(std::istreambuf_iterator<char>(file), {});
    if (text.find('\0') != std::string::npos) {
      throw Fault("it is not UTF-8 text");
    }
    std::istringstream lines(WithPlainSpaces(text));
    std::vector<CLI::ConfigItem> settings = CLI::ConfigTOML::from_config(lines);
    for (const CLI::ConfigItem& setting : settings) Check(setting);
    return settings;
  }

 private:
  void Check(const CLI::ConfigItem& setting) const {
    if (!setting.parents.empty()) {
      throw Fault(absl::StrCat("it takes no sections, such as [",
                               setting.parents.front(), "]"));
    }
    if (app_.get_option_no_throw("--" + setting.name) == nullptr) {
      throw Fault(absl::StrCat("expected a line such as `",
                               NearestFlag(app_, setting.name),
                               " = VALUE`, not '", setting.name, "'"));
    }
    if (setting.inputs.size() > 1 && setting.name != "http-hosts") {
      throw Fault(absl::StrCat(setting.name,
                               " takes one value, in quotes if it has spaces"));
    }
    static const LazyRE2 kCurlyQuote = {R"(^[\p{Pi}\p{Pf}„‚])"};
    for (const std::string& value : setting.inputs) {
      if (RE2::PartialMatch(value, *kCurlyQuote)) {
        throw Fault(absl::StrCat("the value of ", setting.name,
                                 " is in curly quotes; use straight ones"));
      }
    }
  }

  CLI::ValidationError Fault(const std::string& cause) const {
    return CLI::ValidationError(app_.get_config_ptr()->as<std::string>(),
                                cause);
  }

  const CLI::App& app_;
};

// A flag's value and default, without CLI11's notes on variables and repeats.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_expected_max() == 0) return "";
    const std::string usual = option->get_default_str();
    return absl::StrCat(" ", option->get_type_name(),
                        usual.empty() ? "" : absl::StrCat(" [", usual, "]"));
  }
};

// An unset shell variable must not turn access control off.
void RefuseEmptyPaths(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_type_name() != "FILE") continue;
    const char* variable = std::getenv(option->get_envname().c_str());
    if (option->empty() ? variable != nullptr
                        : option->as<std::string>().empty()) {
      throw CLI::ValidationError(
          option->empty() ? option->get_envname() : option->get_name(),
          "must not be empty");
    }
  }
}

int UsageError(std::string_view message) {
  std::cerr << "stepscoped: " << Printable(message)
            << " (see `stepscoped --help`)\n";
  return kUsageError;
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app(
      "The Stepscope server. It stores the steps that training jobs push, and "
      "serves them to the `stepscope` command line and the dashboard.",
      "stepscoped");
  app.formatter(std::make_shared<HelpFormatter>());
  app.option_defaults()->always_capture_default()->take_last();
  CLI::Option* config = app.set_config("--config", "",
                                       "A TOML file of these flags, with lines "
                                       "such as retention = \"90d\"")
                            ->type_name("FILE");
  // CLI11 would pass over a missing file that a variable names.
  const char* config_variable = std::getenv("STEPSCOPE_CONFIG");
  config->required(config_variable != nullptr && *config_variable != '\0');
  app.config_formatter(std::make_shared<ConfigFile>(app));
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.footer(
      "Defaults are in brackets. Each flag also has an environment variable, "
      "such as STEPSCOPE_MAX_LABELS for --max-labels. The command line wins "
      "over --config, and that over variables.\n"
      "A DURATION is like 30s, 5m or 90d, and a SIZE like 64MiB or 2GB.\n"
      "Exit status: 0 a clean shutdown, 1 failure, 2 bad usage.");
  AddServerFlags(app, flags);
  AddAccessFlags(app, flags);
  AddHttpFlags(app, flags);
  AddLimits(app, flags.options);
  for (CLI::Option* option : app.get_options()) {
    if (option != app.get_help_ptr())
      option->envname(VariableOf(option->get_name()));
  }
  // Only now, so that it has no variable: STEPSCOPE_VERSION often names a tag.
  app.set_version_flag("--version", VersionLine("stepscoped"),
                       "Print the version and exit")
      ->group("OPTIONS");
  try {
    app.parse(argc, argv);
    RefuseEmptyPaths(app);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ExtrasError&) {
    // Without its value, which may be a password.
    const std::string word = app.remaining().front();
    const std::string name = word.substr(0, word.find('='));
    return UsageError(
        name.starts_with('-')
            ? absl::StrCat("no flag is named ", name, "; the nearest: --",
                           NearestFlag(app, absl::StripPrefix(name, "--")))
            : "every argument must be a flag, or the value of one");
  } catch (const CLI::Error& error) {
    return UsageError(error.what());
  }
  flags.options.Memory().Fit(flags.options.catalog_limits);
  return flags;
}

}  // namespace stepscope
