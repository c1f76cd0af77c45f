// Declaring commands and their flags. Only this folder includes CLI11, which is
// slow to compile.
#ifndef STEPSCOPE_CLIENT_CLI_FLAGS_PARSER_H_
#define STEPSCOPE_CLIENT_CLI_FLAGS_PARSER_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/arguments.h"
#include "client/cli/invocation.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {

// Names that start with `~` are accepted, but not advertised.
template <typename T>
using Choices = std::vector<std::pair<std::string_view, T>>;

// An option whose every value goes through `parse` and then to `store`.
template <typename Parse, typename Store>
CLI::Option* AddValue(CLI::App* app, const std::string& name,
                      const std::string& value_name, const std::string& help,
                      const Parse& parse, const Store& store) {
  const CLI::callback_t callback = [name, parse = parse, store = store](
                                       const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      auto value = parse(text);
      if (!value.ok()) {
        throw CLI::ValidationError(name, std::string(value.status().message()));
      }
      store(*std::move(value));
    }
    return true;
  };
  return app->add_option(name, callback, help)->type_name(value_name);
}

// A `store` that assigns to `target`.
template <typename T>
auto Into(T& target) {
  return [&target](auto value) { target = std::move(value); };
}

// Each mention takes one value, so that none swallows a positional argument.
inline void Repeatable(CLI::Option* option) { option->take_all(); }

template <typename T, typename Store>
void AddChoice(CLI::App* app, const std::string& name, const std::string& help,
               const Choices<T>& choices, const Store& store) {
  std::vector<std::string_view> names;
  for (const auto& [choice, value] : choices) {
    if (!choice.starts_with('~')) names.push_back(choice);
  }
  const std::string list = absl::StrJoin(names, ", ");
  const auto parse = [=](std::string_view text) -> absl::StatusOr<T> {
    const std::string wanted =
        absl::AsciiStrToLower(absl::StrReplaceAll(text, {{"_", "-"}}));
    for (const auto& [choice, value] : choices) {
      if (choice == wanted || choice == "~" + wanted) return value;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("expected one of ", list, ", not '", text, "'"));
  };
  AddValue(app, name, "NAME", absl::StrCat(help, ": ", list), parse, store);
}

inline void AddFlag(CLI::App* app, const std::string& name,
                    const std::string& help, std::function<void()> set) {
  app->add_flag_callback(name, std::move(set), help);
}

void AddFilter(CLI::App* app, std::string_view names, std::string& filter);
// --side, --no-idle and --filter.
void AddOpRowFlags(CLI::App* app, v1::GetOpTableRequest& request);

void AddScopeFlags(CLI::App* app, auto& request) {
  AddValue(app, "--scope", "PATH",
           "Only the ops in this layer, such as 'h/*/mlp'", ParseName,
           [&](const std::string& scope) { request.set_scope(scope); });
  AddFlag(app, "--fold-layers", "Make repeated layers one, as h/*/mlp",
          [&] { request.set_fold_layers(true); });
}

// --by, with `more` choices, and --scope, --depth and --fold-layers. The
// request has their fields, as v1::GetOpTableRequest does.
template <typename Request>
void AddGroupFlags(CLI::App* app, Request& request,
                   const Choices<v1::GroupBy>& more = {}) {
  Choices<v1::GroupBy> choices = {{"op", v1::GROUP_BY_OP},
                                  {"type", v1::GROUP_BY_TYPE},
                                  {"scope", v1::GROUP_BY_NAME_SCOPE},
                                  {"~name-scope", v1::GROUP_BY_NAME_SCOPE},
                                  {"shape", v1::GROUP_BY_SHAPE},
                                  {"source", v1::GROUP_BY_SOURCE},
                                  {"pass", v1::GROUP_BY_PASS}};
  choices.insert(choices.end(), more.begin(), more.end());
  AddChoice(app, "--by", "What a row stands for", choices,
            [&](v1::GroupBy by) { request.set_group_by(by); });
  AddValue(app, "--depth", "N",
           "Scope levels, for --by scope [default: one more than --scope has]",
           ParsePositiveCount,
           [&](int32_t depth) { request.set_scope_depth(depth); });
  AddScopeFlags(app, request);
}

// Throws if those flags do not go together.
void CheckGroupFlags(const auto& request) {
  if (request.group_by() == v1::GROUP_BY_NAME_SCOPE) return;
  if (request.scope_depth() > 0)
    throw CLI::RequiresError("--depth", "--by scope");
  if (request.fold_layers())
    throw CLI::RequiresError("--fold-layers", "--by scope");
}

// Throws if the range runs backwards. `prefix` starts the names of its flags.
void CheckRange(const std::optional<Moment>& since,
                const std::optional<Moment>& until, std::string_view prefix);

// What the commands' flags parse lives on in the command that runs.
class Parser {
 public:
  using Command = decltype(Invocation::command);
  // With kAlwaysSkipped, --skip-warmup is accepted but not advertised.
  enum class Warmup : bool { kFlag, kAlwaysSkipped };

  Parser();

  // `check` throws if the flags do not go together.
  CLI::App* AddCommand(
      const std::string& name, const std::string& help, Command command,
      std::function<void()> check = [] {});
  // A command with a selector and output flags.
  CLI::App* AddQuery(
      const std::string& name, const std::string& help, Command command,
      std::optional<Format> extra_format = {},
      std::function<void()> check = [] {});
  void AddSelector(CLI::App* app, Warmup warmup);
  void AddFormat(CLI::App* app, std::optional<Format> extra_format = {});
  // That, and --watch.
  void AddOutputFlags(CLI::App* app, std::optional<Format> extra_format = {});
  CLI::App* AddLimit(CLI::App* app,
                     const std::string& help = "At most N rows; 0 for all");

  // From its first word that is no flag, that command's line is another
  // program's, and goes to `words` as it is.
  void EndWithProgram(CLI::App* app, std::vector<std::string>& words) {
    program_app_ = app;
    program_words_ = &words;
  }

  // What has been parsed so far.
  const Invocation& invocation() const { return run_; }

  // Call once, when all commands are added.
  std::variant<Invocation, ExitStatus> Parse(int argc, const char* const* argv);

 private:
  void AddServerFlags(CLI::App* app);
  void CutProgram(std::vector<const char*>& words);
  void FindServer();
  std::string Explain(const CLI::ParseError& error) const;

  CLI::App app_{"Pushes profiles to a Stepscope server, and asks about them.",
                "stepscope"};
  Invocation run_;
  CLI::App* program_app_ = nullptr;
  std::vector<std::string>* program_words_ = nullptr;
};

// Each of these has a file.
void AddRun(Parser& parser);
void AddPush(Parser& parser);
void AddPack(Parser& parser);
void AddQueries(Parser& parser);
void AddDiagnoses(Parser& parser);
void AddKeptSteps(Parser& parser);
void AddExport(Parser& parser);
void AddAdmin(Parser& parser);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FLAGS_PARSER_H_
