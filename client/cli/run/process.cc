#include "client/cli/run/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <tuple>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "service/store/file_descriptor.h"

namespace stepscope::cli {
namespace {

std::vector<std::string> Environment(const Program& program) {
  std::vector<std::string> entries;
  for (char* const* each = environ; *each != nullptr; ++each) {
    const std::string_view entry = *each;
    const std::string name(entry.substr(0, entry.find('=')));
    if (!program.variables.contains(name)) entries.emplace_back(entry);
  }
  for (const auto& [name, value] : program.variables) {
    if (!value.empty()) entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<pid_t> Start(const Program& program) {
  std::vector<std::string> words = program.words;
  std::vector<std::string> entries = Environment(program);
  const std::vector<char*> argv = Pointers(words);
  const std::vector<char*> envp = Pointers(entries);
  const std::string failure = absl::StrCat("cannot run ", words.front());
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, failure);
  const FileDescriptor errors(ends[0]);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  int error = errno;
  if (pid == 0) {
    // Other threads may hold locks, so nothing here allocates.
    if (program.is_detached) {
      setsid();
    } else if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent) {
      _exit(1);
    }
    if (program.input >= 0) dup2(program.input, STDIN_FILENO);
    if (program.output >= 0) {
      dup2(program.output, STDOUT_FILENO);
      dup2(program.output, STDERR_FILENO);
    }
    for (int signal = 1; program.heeds_all_signals && signal < NSIG; ++signal)
      std::signal(signal, SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &program.blocked, nullptr);
    execvpe(argv[0], argv.data(), envp.data());
    error = errno;
    std::ignore = write(ends[1], &error, sizeof error);
    _exit(1);
  }
  close(ends[1]);
  if (pid > 0 && read(errors.get(), &error, sizeof error) <= 0) return pid;
  if (pid > 0) waitpid(pid, nullptr, 0);
  return absl::ErrnoToStatus(error, failure);
}

}  // namespace stepscope::cli
