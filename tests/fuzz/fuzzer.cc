#include "tests/fuzz/fuzzer.h"

#include <cstddef>
#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/strings/str_split.h"
#include "core/base/hash.h"

namespace stepscope::fuzz {

std::vector<std::string_view> PartsOf(std::string_view input) {
  return absl::StrSplit(input, "\n--\n");
}

ScatteredBytes::ScatteredBytes(std::string_view bytes) {
  std::minstd_rand random(HashBytes(bytes));
  const size_t max_piece_bytes = size_t{8} << (random() % 10);
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, random() % max_piece_bytes);
    memory_.emplace_back(piece.begin(), piece.end());
    pieces_.emplace_back(memory_.back().data(), piece.size());
    bytes.remove_prefix(piece.size());
  }
}

}  // namespace stepscope::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Protobuf would log each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  stepscope::fuzz::TestInput({reinterpret_cast<const char*>(data), size});
  return 0;
}

// As in tools/test-sanitizers, which says why.
extern "C" const char* __asan_default_options() {  // NOLINT: ASan's name.
  return "detect_container_overflow=0:allow_user_poisoning=0";
}
