// The input is a trace of Kineto, ONNX Runtime or TensorFlow's timeline.

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "core/import/formats/formats.h"
#include "core/import/steps/steps_writer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {
namespace {

// The command line reads a large trace of Kineto piece by piece.
void CheckInPieces(std::string_view input) {
  std::string_view rest = input.substr(1);
  const auto read = [&](std::string& bytes, size_t size) {
    const std::string_view piece = rest.substr(0, size - bytes.size());
    bytes += piece;
    rest.remove_prefix(piece.size());
  };
  const absl::StatusOr<std::vector<SplitTrace>> pieces = ReadTraces(
      TraceFormat::kKineto, std::string(input.substr(0, 1)), kLimits,
      {.more = {.read = read, .ahead_bytes = 64 + input.size() % 64}});
  // A key or a broken value may be longer than this looks ahead.
  if (!pieces.ok()) return CheckRefusal(pieces.status());
  const std::vector<SplitTrace> whole =
      ReadTraces(TraceFormat::kKineto, std::string(input), kLimits).value();
  CHECK_EQ(pieces->size(), whole.size());
  for (size_t i = 0; i < whole.size(); ++i) {
    CHECK(WriteSteps((*pieces)[i].trace, (*pieces)[i].steps) ==
          WriteSteps(whole[i].trace, whole[i].steps));
  }
}

}  // namespace

void TestInput(std::string_view input) {
  // A request may name its format, so each reader meets anything.
  constexpr std::array kFormats = {
      TraceFormat::kKineto, TraceFormat::kOnnxRuntime, TraceFormat::kTimeline};
  Pipeline pipeline(input);
  pipeline.AddTrace(
      RecogniseTrace(input).value_or(kFormats[input.size() % kFormats.size()]),
      input);
  pipeline.Finish();
  if (input.size() % 2 == 1) CheckInPieces(input);
}

}  // namespace stepscope::fuzz
