// The input is a trace of Kineto, ONNX Runtime or TensorFlow's timeline.

#include <array>
#include <string_view>

#include "core/import/formats/formats.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {

void TestInput(std::string_view input) {
  // A request may name its format, so each reader meets anything.
  constexpr std::array kFormats = {
      TraceFormat::kKineto, TraceFormat::kOnnxRuntime, TraceFormat::kTimeline};
  Pipeline pipeline(input);
  pipeline.AddTrace(
      RecogniseTrace(input).value_or(kFormats[input.size() % kFormats.size()]),
      input);
  pipeline.Finish();
}

}  // namespace stepscope::fuzz
