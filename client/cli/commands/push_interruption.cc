#include "client/cli/commands/push_interruption.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "client/cli/terminal.h"

namespace stepscope::cli {
namespace {

sigset_t Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

// By the signal itself, so that a shell's loop stops too.
[[noreturn]] void Die(int signal, std::string_view last_words) {
  // The progress line is in the way.
  if (SizeOfTerminal(stderr)) Print({.remarks = "\r\x1b[K"}).IgnoreError();
  PrintError(last_words);
  std::signal(signal, SIG_DFL);
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(signal);
  // A container's first process survives that.
  std::_Exit(128 + signal);
}

}  // namespace

Interruption::Interruption(std::string last_words)
    : last_words_(std::move(last_words)) {
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_BLOCK, &signals, &former_mask_);
  thread_ = std::thread([this] { Watch(); });
}

Interruption::~Interruption() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    pthread_kill(thread_.native_handle(), SIGINT);
  }
  thread_.join();
  pthread_sigmask(SIG_SETMASK, &former_mask_, nullptr);
}

void Interruption::Defer() {
  const absl::MutexLock lock(mutex_);
  last_words_.reset();
}

bool Interruption::is_pending() const {
  const absl::MutexLock lock(mutex_);
  return pending_signal_ != 0;
}

void Interruption::Allow(std::string last_words) {
  const absl::MutexLock lock(mutex_);
  if (pending_signal_ != 0) Die(pending_signal_, last_words);
  last_words_ = std::move(last_words);
}

void Interruption::Watch() {
  const sigset_t signals = Signals();
  for (int signal = 0; sigwait(&signals, &signal) == 0;) {
    const absl::MutexLock lock(mutex_);
    if (stopping_) return;
    if (last_words_) Die(signal, *last_words_);
    if (pending_signal_ != 0) {
      Die(signal,
          "interrupted before the server said what was stored; the same "
          "command stores the rest");
    }
    pending_signal_ = signal;
  }
}

}  // namespace stepscope::cli
