#include "client/cli/files/file_names.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "re2/re2.h"

namespace stepscope::cli {
namespace {

// Removes and returns the leading digits, less their zeros in front.
std::string_view TakeNumber(std::string_view& text) {
  std::string_view digits =
      text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  while (digits.starts_with('0')) digits.remove_prefix(1);
  return digits;
}

}  // namespace

std::string_view WithoutCompression(std::string_view file_name) {
  for (const std::string_view suffix : kCompressionSuffixes) {
    if (absl::ConsumeSuffix(&file_name, suffix)) break;
  }
  return file_name;
}

std::optional<int64_t> StepNumberIn(std::string_view file_name) {
  static const LazyRE2 kAfterWord = {R"((?i)step[-_=. ]?(\d{1,12})(?:\D|$))"};
  static const LazyRE2 kAlone = {R"(^(\d{1,12})(?:\.\D|$))"};
  if (int64_t number = 0; RE2::PartialMatch(file_name, *kAfterWord, &number) ||
                          RE2::PartialMatch(file_name, *kAlone, &number)) {
    return number;
  }
  return std::nullopt;
}

std::optional<int64_t> RankIn(std::string_view file_name) {
  static const LazyRE2 kRank = {
      R"((?i)(?:^|[^a-z])rank[-_=. ]?(\d{1,7})(?:\D|$))"};
  // SGLang's, unless a further number makes it only a part of the rank.
  static const LazyRE2 kTensorRank = {R"(-TP-(\d{1,7})(?:-[A-Z]{3,}|\.))"};
  if (int64_t rank = 0; RE2::PartialMatch(file_name, *kRank, &rank) ||
                        RE2::PartialMatch(file_name, *kTensorRank, &rank))
    return rank;
  return std::nullopt;
}

std::string WorkerIn(std::string_view file_name) {
  static const LazyRE2 kName = {R"((.+)\.(?:xplane\.pb|\d+\.pt\.trace\.json))"};
  std::string worker;
  RE2::FullMatch(WithoutCompression(file_name), *kName, &worker);
  return worker;
}

bool NaturalLess(std::string_view a, std::string_view b) {
  const bool tie_break = a < b;
  while (!a.empty() && !b.empty()) {
    if (absl::ascii_isdigit(a[0]) && absl::ascii_isdigit(b[0])) {
      const std::string_view x = TakeNumber(a);
      const std::string_view y = TakeNumber(b);
      if (x != y) return std::pair(x.size(), x) < std::pair(y.size(), y);
    } else if (a[0] != b[0]) {
      return a < b;
    } else {
      a.remove_prefix(1);
      b.remove_prefix(1);
    }
  }
  return a.empty() && b.empty() ? tie_break : a.empty();
}

}  // namespace stepscope::cli
