#include "client/cli/run/run.h"

#include <cstdlib>
#include <memory>

#include "client/cli/arguments.h"
#include "client/cli/flags/parser.h"

namespace stepscope::cli {

void AddRun(Parser& parser) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App* app = parser.AddCommand(
      "run", "Profile a training program as it is, and end with a verdict",
      [=](const Query& query) { return RunJob(query, *options); },
      [=, &parser] {
        if (options->command.empty() || options->command.front().empty())
          throw CLI::RequiredError("A command, such as `python train.py`,");
        const char* variable = std::getenv("STEPSCOPE_SERVER");
        options->has_server = !parser.invocation().server.address.empty() ||
                              (variable != nullptr && *variable != '\0');
      });
  app->usage("stepscope run [OPTIONS] COMMAND...");
  app->footer("Exit status: that of COMMAND, once it has started.");
  parser.EndWithProgram(app, options->command);
  AddValue(app, "--model", "MODEL", "The model's name [default: the script's]",
           ParseName, Into(options->model));
  AddValue(app, "--run", "RUN",
           "The run's name [default: $STEPSCOPE_RUN, else the launcher's job "
           "id, else a new one]",
           ParseName, Into(options->run));
  AddValue(app, "--store", "DIR",
           "Where the data goes if no server is given or running [default: "
           "./stepscope-data]",
           ParsePath, Into(options->store));
}

}  // namespace stepscope::cli
