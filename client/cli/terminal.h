// The process's standard streams.
#ifndef STEPSCOPE_CLIENT_CLI_TERMINAL_H_
#define STEPSCOPE_CLIENT_CLI_TERMINAL_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace stepscope::cli {

struct TerminalSize {
  size_t columns = 0;
  size_t lines = 0;
};

// Nothing if `stream` is not a terminal.
std::optional<TerminalSize> SizeOfTerminal(FILE* stream);

enum ExitStatus : uint8_t {
  kSuccess = 0,
  kFailure = 1,
  kBadUsage = 2,
  kGateFailed = 3,
  kGateInconclusive = 4,
};

// What a command has to say. Both parts are printable already.
struct Output {
  std::string text;
  // For standard error, because it would spoil `text` for a program.
  std::string remarks;
  ExitStatus status = kSuccess;
};

absl::Status Print(const Output& output);

// One line on standard error, of any text.
void PrintError(std::string_view message);

// Replaces what a terminal shows by as much of `text` as fits.
absl::Status Redraw(std::string_view text, TerminalSize size);

// Asks, if standard input is a terminal. A script is taken to mean what it
// says.
bool Confirm(std::string_view question);

// One line on standard error, redrawn in place and gone at the end. Silent
// unless that is a terminal.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Show(""); }

  void Show(std::string_view text);

 private:
  const std::optional<TerminalSize> size_ = SizeOfTerminal(stderr);
  std::string shown_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_TERMINAL_H_
