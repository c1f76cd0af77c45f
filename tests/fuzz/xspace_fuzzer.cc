// The input is an XSpace, with its HLO programs and its shapes as text.

#include <string_view>

#include "core/import/formats/formats.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {

void TestInput(std::string_view input) {
  Pipeline pipeline(input);
  pipeline.AddTrace(TraceFormat::kXSpace, input);
  pipeline.Finish();
}

}  // namespace stepscope::fuzz
