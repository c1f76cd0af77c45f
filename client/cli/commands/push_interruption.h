// Ctrl-C and SIGTERM during `push`.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_INTERRUPTION_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_INTERRUPTION_H_

#include <csignal>
#include <optional>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace stepscope::cli {

// While it lives, either signal prints an error before it ends the process,
// whatever the other threads are waiting for. Make it before any other thread,
// or that might take the signal.
class Interruption {
 public:
  explicit Interruption(std::string last_words);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  // For while steps are on their way, and the words would be out of date: a
  // signal waits for Allow. A second one does not.
  void Defer() ABSL_LOCKS_EXCLUDED(mutex_);
  bool is_pending() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Does not return if a signal is pending.
  void Allow(std::string last_words) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Watch() ABSL_LOCKS_EXCLUDED(mutex_);

  sigset_t former_mask_{};
  mutable absl::Mutex mutex_;
  // Unset while signals are deferred.
  std::optional<std::string> last_words_ ABSL_GUARDED_BY(mutex_);
  int pending_signal_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_INTERRUPTION_H_
