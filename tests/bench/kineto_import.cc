// Measures how fast one core turns a Kineto trace in memory into Steps:
//   kineto_import TRACE.json [REPEATS]
#include <sys/resource.h>

#include <cstddef>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "core/import/kineto/kineto.h"
#include "core/import/trace/assemble.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/step/site_table.h"

namespace stepscope {
namespace {

double CpuSeconds() {
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

// The reader consumes its text, so each run needs its own.
std::string ReadFile(const char* path) {
  std::string text(std::filesystem::file_size(path), '\0');
  CHECK(std::ifstream(path).read(text.data(), std::ssize(text)).good());
  return text;
}

void Run(const char* path) {
  std::string text = ReadFile(path);
  const double megabytes = static_cast<double>(text.size()) / 1e6;
  const double begin = CpuSeconds();
  auto traces = ReadKineto(std::move(text), {});
  CHECK_OK(traces);
  const double read = CpuSeconds();
  const absl::StatusOr<SplitTrace> split =
      Split(std::move(traces->front()), {});
  CHECK_OK(split);
  SiteTable sites;
  StepAssembler assembler(split->trace, sites);
  size_t events = 0;
  for (const TraceStep& step : split->steps)
    events += assembler.Assemble(split->trace, step).value().events.size();
  const double end = CpuSeconds();

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  absl::PrintF(
      "%.1f MB, %d steps, %d events: read %.3f s, split and assemble %.3f s, "
      "%.0f MB/s; peak memory %.2f times the file\n",
      megabytes, split->steps.size(), events, read - begin, end - read,
      megabytes / (end - begin),
      static_cast<double>(usage.ru_maxrss) * 1024 / 1e6 / megabytes);
}

}  // namespace
}  // namespace stepscope

int main(int argc, char** argv) {
  int repeats = 1;
  QCHECK(argc == 2 || (argc == 3 && absl::SimpleAtoi(argv[2], &repeats)))
      << "usage: kineto_import TRACE.json [REPEATS]";
  for (int i = 0; i < repeats; ++i) stepscope::Run(argv[1]);
}
