// The flags of `delete`, `backup` and `token`.
#include "client/cli/commands/admin.h"

#include <memory>
#include <string>

#include "client/cli/commands/token.h"
#include "client/cli/flags/parser.h"

namespace stepscope::cli {
namespace {

void AddTokenCommand(Parser& parser) {
  const auto token = std::make_shared<Token>();
  const auto path = std::make_shared<std::string>();
  CLI::App* app = parser.AddCommand(
      "token", "Print a new token, and add its hash to a server's tokens file",
      [=](const Query&) { return AddToken(*token, *path); },
      [=] {
        if (const auto line = FormatToken(*token); !line.ok())
          throw CLI::ValidationError(std::string(line.status().message()));
      });
  AddValue(app, "NAME", "", "Whose it is, for logs and errors", ParseName,
           Into(token->name))
      ->required();
  Repeatable(
      AddValue(
          app, "--scope", "SCOPE",
          "push, read, capture or admin; none implies another, so repeat it",
          ParseScope,
          [=](AccessScope scope) { token->scopes.push_back(scope); })
          ->delimiter(',')
          ->required());
  Repeatable(AddValue(app, "--model", "PATTERN",
                      "Such as 'resnet-*', or '*' for all; may be repeated",
                      ParseName,
                      [=](const std::string& pattern) {
                        token->model_patterns.push_back(pattern);
                      })
                 ->required());
  AddValue(app, "--tokens", "FILE", "The server's --tokens; made if missing",
           ParsePath, Into(*path))
      ->required();
}

}  // namespace

void AddAdmin(Parser& parser) {
  const auto target = std::make_shared<DeleteOptions>();
  CLI::App* remove = parser.AddCommand(
      "delete", "Delete a run, or a whole model, for good",
      [=](const Query& query) { return Delete(query.server, *target); });
  AddValue(remove, "MODEL", "", "The model", ParseName, Into(target->model))
      ->required();
  AddValue(remove, "--run", "RUN", "Only this run", ParseName,
           Into(target->run));
  remove->add_flag("-y,--yes", target->yes, "Do not ask on a terminal");

  const auto path = std::make_shared<std::string>();
  CLI::App* backup = parser.AddCommand(
      "backup", "Copy the server's SQLite store to a file, while it runs",
      [=](const Query& query) { return Backup(query.server, *path); },
      [=] {
        if (path->empty()) throw CLI::RequiredError("FILE");
      });
  AddValue(backup, "FILE", "", "Where to write it", ParsePath, Into(*path));
  AddValue(backup, "-o,--output", "FILE", "The same, as a flag", ParsePath,
           Into(*path))
      ->excludes("FILE");

  AddTokenCommand(parser);
}

}  // namespace stepscope::cli
