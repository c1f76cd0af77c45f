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
  AddValue(app, "-o,--output", "PATH",
           "Where to write it [default: standard output]", ParsePath,
           Into(*path));
  AddChoice<v1::Side>(app, "--side", "Only one side",
                      {{"host", v1::SIDE_HOST}, {"device", v1::SIDE_DEVICE}},
                      [=](v1::Side side) { request->set_side(side); });
  AddFlag(app, "--no-idle", "Leave out idle time",
          [=] { request->set_exclude_idle(true); });
  app->add_option("--filter", *request->mutable_name_filter(),
                  "Only names that this RE2 pattern matches part of")
      ->type_name("RE");
}

}  // namespace stepscope::cli
