// What each fuzzer defines, and what they share.
#ifndef STEPSCOPE_TESTS_FUZZ_FUZZER_H_
#define STEPSCOPE_TESTS_FUZZ_FUZZER_H_

#include <string_view>
#include <vector>

#include "core/import/limits.h"

namespace stepscope::fuzz {

// Within reach of small inputs.
inline constexpr ImportLimits kLimits = {.max_step_events = 400,
                                         .max_trace_events = 800,
                                         .max_trace_steps = 20,
                                         .max_nesting = 64};

// Aborts if a property does not hold for `input`.
void TestInput(std::string_view input);

// The parts of an input that holds several things.
std::vector<std::string_view> PartsOf(std::string_view input);

// Bytes as a network delivers them. Each piece has memory of its own, so that
// ASan sees a read past its end. The cuts depend only on the bytes.
class ScatteredBytes {
 public:
  explicit ScatteredBytes(std::string_view bytes);

  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  std::vector<std::vector<char>> memory_;
  std::vector<std::string_view> pieces_;
};

}  // namespace stepscope::fuzz

#endif  // STEPSCOPE_TESTS_FUZZ_FUZZER_H_
