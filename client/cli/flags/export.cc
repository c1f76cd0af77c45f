// The flags of `export`.
#include "client/cli/commands/export.h"

#include <memory>
#include <string>

#include "client/cli/flags/parser.h"

namespace stepscope::cli {

void AddExport(Parser& parser) {
  const auto request = std::make_shared<v1::GetOpTableRequest>();
  const auto path = std::make_shared<std::string>();
  CLI::App* app = parser.AddCommand(
      "export", "Write the op table for pprof, Pyroscope or speedscope",
      [=](const Query& query) { return Export(query, *request, *path); });
  parser.AddSelector(app, Parser::Warmup::kFlag);
  AddChoice<bool>(app, "--format", "The form of the output", {{"pprof", true}},
                  [](bool) {});
  AddValue(app, "-o,--output", "FILE",
           "Where to write it [default: standard output]", ParsePath,
           Into(*path));
  AddOpRowFlags(app, *request);
  AddScopeFlags(app, *request);
}

}  // namespace stepscope::cli
