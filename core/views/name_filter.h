#ifndef STEPSCOPE_CORE_VIEWS_NAME_FILTER_H_
#define STEPSCOPE_CORE_VIEWS_NAME_FILTER_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace stepscope {

// A request's `name_filter`.
class NameFilter {
 public:
  // Spaces around the pattern do not count, and an empty one matches all. A bad
  // one is INVALID_ARGUMENT.
  static absl::StatusOr<NameFilter> Compile(std::string_view text) {
    text = absl::StripLeadingAsciiWhitespace(text);
    std::string_view pattern = absl::StripTrailingAsciiWhitespace(text);
    // An escaped space is meant.
    const size_t backslashes =
        pattern.size() - (pattern.find_last_not_of('\\') + 1);
    if (backslashes % 2 == 1) pattern = text.substr(0, pattern.size() + 1);
    if (pattern.empty()) return NameFilter(nullptr);
    auto regex = std::make_unique<const RE2>(pattern, RE2::Quiet);
    if (regex->ok()) return NameFilter(std::move(regex));
    return absl::InvalidArgumentError(absl::StrCat(
        "name_filter is not a valid regular expression: ", regex->error()));
  }

  bool matches_all() const { return regex_ == nullptr; }
  bool Matches(std::string_view name) const {
    return matches_all() || RE2::PartialMatch(name, *regex_);
  }
  // For what may be unknown, which no pattern is meant to match.
  bool MatchesKnown(std::string_view text) const {
    return !text.empty() && Matches(text);
  }

 private:
  explicit NameFilter(std::unique_ptr<const RE2> regex)
      : regex_(std::move(regex)) {}

  std::unique_ptr<const RE2> regex_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_NAME_FILTER_H_
