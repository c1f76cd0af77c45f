// Looks for any of a few words in a name.
#ifndef STEPSCOPE_CORE_BASE_WORDS_H_
#define STEPSCOPE_CORE_BASE_WORDS_H_

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/match.h"

namespace stepscope {

inline bool StartsWithAny(std::string_view text,
                          std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [text](std::string_view word) { return text.starts_with(word); });
}

inline bool ContainsAny(std::string_view text,
                        std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [text](std::string_view word) {
    return absl::StrContains(text, word);
  });
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_WORDS_H_
