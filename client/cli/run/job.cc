#include "client/cli/run/job.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <tuple>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/store/file_descriptor.h"

namespace stepscope::cli {
namespace {

constexpr std::array kPassedOn = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGALRM};
constexpr rlimit kNoCore = {};
// For a scheduler that signals a job's processes one by one.
constexpr absl::Duration kSweepTime = absl::Milliseconds(30);

// A terminal or a scheduler signals the job itself, and a second Ctrl-C would
// cut its clean-up short. Nothing in a signal says who else got it, so an idle
// child stands beside the job, and dies of what reaches them all.
class Canary {
 public:
  Canary() { Hatch(); }
  Canary(const Canary&) = delete;
  ~Canary() { Kill(); }

  bool HasDiedOf(int signal) {
    absl::SleepFor(kSweepTime);
    const int status = Kill();
    Hatch();
    return WIFSIGNALED(status) && WTERMSIG(status) == signal;
  }

 private:
  void Hatch() {
    std::array<int, 2> ends = {};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
    const FileDescriptor input(ends[0]);
    silent_end_ = ends[1];
    pid_ =
        Start(
            {.words = {"cat"}, .heeds_all_signals = true, .input = input.get()})
            .value_or(0);
    if (pid_ > 0) prlimit(pid_, RLIMIT_CORE, &kNoCore, nullptr);
  }

  // A signal that was fatal before this one keeps its place in the status.
  int Kill() {
    int status = 0;
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, &status, 0);
    close(silent_end_);
    pid_ = 0;
    silent_end_ = -1;
    return status;
  }

  pid_t pid_ = 0;
  int silent_end_ = -1;
};

}  // namespace

Job::Job() {
  sigemptyset(&awaited_);
  for (const int signal : kPassedOn) sigaddset(&awaited_, signal);
  sigaddset(&awaited_, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &awaited_, &blocked_before_);
  // If it is ignored, a child's status is thrown away.
  std::signal(SIGCHLD, SIG_DFL);
}

absl::StatusOr<int> Job::Run(Program program) {
  program.blocked = blocked_before_;
  ASSIGN_OR_RETURN(const pid_t pid, Start(program));
  // A reader that has gone must not change the exit status.
  std::signal(SIGPIPE, SIG_IGN);
  int status = 0;
  for (Canary canary; waitpid(pid, &status, WNOHANG) == 0;) {
    const int signal = sigwaitinfo(&awaited_, nullptr);
    if (signal > 0 && signal != SIGCHLD && !canary.HasDiedOf(signal))
      kill(pid, signal);
  }
  for (const timespec at_once = {};
       sigtimedwait(&awaited_, nullptr, &at_once) > 0;) {
  }
  pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
  return status;
}

void EndAs(int status) {
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  // A core of this process could replace the job's.
  setrlimit(RLIMIT_CORE, &kNoCore);
  std::signal(WTERMSIG(status), SIG_DFL);
  std::ignore = raise(WTERMSIG(status));
  // A container's first process cannot die of its own signal.
  _exit(128 + WTERMSIG(status));
}

}  // namespace stepscope::cli
