#include "client/cli/flags/command_line.h"

#include "client/cli/flags/parser.h"

namespace stepscope::cli {

std::variant<Invocation, ExitStatus> ParseCommandLine(int argc,
                                                      const char* const* argv) {
  Parser parser;
  AddRun(parser);
  AddPush(parser);
  AddPack(parser);
  AddQueries(parser);
  AddDiagnoses(parser);
  AddKeptSteps(parser);
  AddExport(parser);
  AddAdmin(parser);
  return parser.Parse(argc, argv);
}

}  // namespace stepscope::cli
