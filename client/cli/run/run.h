// `run`: profiles a program that has not been changed.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_RUN_H_
#define STEPSCOPE_CLIENT_CLI_RUN_RUN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/terminal.h"

namespace stepscope::cli {

struct RunOptions {
  std::vector<std::string> command;
  std::string model;  // Or empty, for the script's name.
  std::string run;    // Or empty, for the ranks to agree on.
  std::string store = "./stepscope-data";
  bool has_server = false;  // By flag or variable.
};

// Once the job has started, this ends the process as the job ended. Call it
// before any thread starts.
absl::StatusOr<Output> RunJob(const Query& query, const RunOptions& options);

// As "train", for `torchrun --nproc-per-node 2 src/train.py --config a.py`.
std::string NameModel(const std::vector<std::string>& command);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_RUN_H_
