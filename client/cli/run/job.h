// Runs the user's program as if nothing stood between it and its caller.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_JOB_H_
#define STEPSCOPE_CLIENT_CLI_RUN_JOB_H_

#include <csignal>

#include "absl/status/statusor.h"
#include "client/cli/run/process.h"

namespace stepscope::cli {

// Make it before any thread starts. From then on, signals wait for the job.
class Job {
 public:
  Job();

  // Passes signals on until the program has ended, and then lets them through
  // to this process again. Gives its status, as waitpid does.
  absl::StatusOr<int> Run(Program program);

 private:
  sigset_t awaited_ = {};
  sigset_t blocked_before_ = {};
};

// Ends this process in the way that `status` says.
[[noreturn]] void EndAs(int status);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_JOB_H_
