#include <cstdio>
#include <cstdlib>
#include <variant>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/flags/command_line.h"
#include "client/cli/invocation.h"

int main(int argc, char** argv) {
  namespace cli = stepscope::cli;
  // Whatever gRPC and protobuf would log comes back as an error too.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);

  const auto parsed = cli::ParseCommandLine(argc, argv);
  const auto* invocation = std::get_if<cli::Invocation>(&parsed);
  if (invocation == nullptr) return *std::get_if<cli::ExitStatus>(&parsed);
  const absl::StatusOr<cli::ExitStatus> status = cli::Run(*invocation);
  if (!status.ok()) cli::PrintError(status.status().message());
  // At the exit, OpenSSL frees what gRPC's threads may still be using.
  std::fflush(nullptr);
  std::_Exit(status.value_or(cli::kFailure));
}
