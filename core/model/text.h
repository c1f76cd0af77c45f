// Names that come from users and profiles.
#ifndef STEPSCOPE_CORE_MODEL_TEXT_H_
#define STEPSCOPE_CORE_MODEL_TEXT_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stepscope {

inline constexpr size_t kDefaultMaxNameBytes = 4096;

struct CleanName {
  std::string text;
  bool cut = false;
  bool repaired = false;
};

// Whether `text` is valid UTF-8 without NULs.
bool IsCleanText(std::string_view text);

// Makes `raw` clean text of at most `max_bytes`. Each NUL or invalid byte
// becomes U+FFFD. An overlong name is cut at a character and ends in `~` and a
// hash of the rest, so that distinct names stay distinct.
CleanName CleanUpName(std::string_view raw, size_t max_bytes);

// Up to `limit` of `known`, the most like `wanted` first, for "did you mean".
// Case is ignored and ties go by name. Time is linear in the size of `known`.
std::vector<std::string> NearestNames(std::string_view wanted,
                                      std::span<const std::string> known,
                                      size_t limit);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_TEXT_H_
