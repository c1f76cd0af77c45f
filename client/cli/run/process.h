// Starting other programs.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_PROCESS_H_
#define STEPSCOPE_CLIENT_CLI_RUN_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace stepscope::cli {

struct Program {
  // The first is looked for in the PATH.
  std::vector<std::string> words;
  // Changes to this process's environment. An empty value unsets.
  std::map<std::string, std::string> variables;
  // The signals that it starts with blocked.
  sigset_t blocked = {};
  // Otherwise it ignores the signals that this process does.
  bool heeds_all_signals = false;
  // Otherwise it has this process's standard streams.
  int input = -1;
  int output = -1;
  // It then outlives this process, and the terminal's signals miss it.
  // Otherwise it is killed if the calling thread ends.
  bool is_detached = false;
};

// NOT_FOUND if there is no such program.
absl::StatusOr<pid_t> Start(const Program& program);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_PROCESS_H_
