#include "core/model/scope.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace stepscope {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

using Segments = std::vector<std::string_view>;

// Where the number that tells repeated layers apart starts, or kNotFound.
size_t LayerNumberAt(std::string_view segment) {
  const size_t start = segment.find_last_not_of(kDigits) + 1;
  const bool is_set_apart =
      start == 0 || segment[start - 1] == '_' || segment[start - 1] == '.';
  return start < segment.size() && is_set_apart ? start : kNotFound;
}

// TensorFlow makes a name unique with a number: "gradients_1".
std::string_view Stem(std::string_view segment) {
  const size_t number = LayerNumberAt(segment);
  return number == kNotFound || number == 0 ? segment
                                            : segment.substr(0, number - 1);
}

bool NamesOptimizer(std::string_view segment) {
  constexpr std::string_view kNames[] = {
      "adadelta", "adafactor", "adagrad",         "adam", "adamax",
      "adamw",    "ftrl",      "gradientdescent", "lamb", "lion",
      "momentum", "nadam",     "rmsprop",         "sgd"};
  return std::ranges::any_of(kNames, [stem = Stem(segment)](auto name) {
    return absl::EqualsIgnoreCase(stem, name);
  });
}

// JAX wraps a scope in its transformations: "transpose(jvp(Dense_0))".
ScopeAndPass LocateJaxOp(std::string_view scope) {
  ScopeAndPass located;
  std::vector<bool> is_dropped;  // For each open parenthesis.
  std::string text;
  while (!scope.empty()) {
    const bool is_backward = absl::ConsumePrefix(&scope, "transpose(");
    if (is_backward || absl::ConsumePrefix(&scope, "jvp(")) {
      if (located.pass != Pass::kBackward)
        located.pass = is_backward ? Pass::kBackward : Pass::kForward;
      is_dropped.push_back(true);
      continue;
    }
    const char next = scope.front();
    scope.remove_prefix(1);
    const bool closes = next == ')' && !is_dropped.empty();
    if (!closes || !is_dropped.back()) text += next;
    if (closes) is_dropped.pop_back();
    if (next == '(') is_dropped.push_back(false);
  }
  located.scope =
      absl::StrJoin(absl::StrSplit(text, '/', absl::SkipEmpty()), "/");
  return located;
}

// These functions open a scope around their one op, and a tape names the op's
// gradient after it. Keras's layers are in lower case, and none is among them.
bool NamesAnOp(std::string_view segment) {
  constexpr std::string_view kNames[] = {
      "Add",         "BiasAdd",   "Conv1D", "Conv2D", "Conv3D", "MatMul", "Mul",
      "convolution", "depthwise", "matmul", "mul",    "sub",    "truediv"};
  return std::ranges::count(kNames, Stem(segment)) > 0;
}

// False, with `segments` as they were, unless they are those of a gradient.
bool RemoveGradientMarks(Segments& segments) {
  // Before "gradients" stands the optimizer's scope, and before
  // "gradient_tape" that of the function, which the forward op has too.
  const auto last =
      std::ranges::find(segments.rbegin(), segments.rend(), "gradients", Stem);
  const size_t size = segments.size();
  segments.erase(segments.begin(),
                 last == segments.rend() ? segments.begin() : last.base());
  if (std::erase(segments, "gradient_tape") > 0 && !segments.empty() &&
      NamesAnOp(segments.back()))
    segments.pop_back();
  if (segments.size() == size) return false;
  segments.erase(std::ranges::find_if(segments,
                                      [](std::string_view segment) {
                                        return Stem(segment).ends_with("_grad");
                                      }),
                 segments.end());
  return true;
}

// TensorFlow's and ONNX's types are capitalised, unlike XLA's and PyTorch's.
bool IsGraphType(std::string_view type) {
  type = absl::StripPrefix(type, "_");
  return !type.empty() && absl::ascii_isupper(type.front()) &&
         std::ranges::all_of(type, absl::ascii_isalnum);
}

bool SegmentMatches(std::string_view pattern, std::string_view segment) {
  const Segments pieces = absl::StrSplit(pattern, '*');
  if (pieces.size() == 1) return pattern == segment;
  if (!absl::ConsumePrefix(&segment, pieces.front()) ||
      !absl::ConsumeSuffix(&segment, pieces.back()))
    return false;
  for (size_t i = 1; i + 1 < pieces.size(); ++i) {
    const size_t at = segment.find(pieces[i]);
    if (at == kNotFound) return false;
    segment.remove_prefix(at + pieces[i].size());
  }
  return true;
}

}  // namespace

// ONNX's names begin with a slash, which is part of the first segment.
std::string_view ParentScope(std::string_view scope) {
  const size_t slash = scope.rfind('/');
  return scope.substr(0, slash == kNotFound ? 0 : slash);
}

std::string_view FirstSegments(std::string_view scope, size_t count) {
  size_t end = 0;
  for (; count > 0 && end != kNotFound; --count) end = scope.find('/', end + 1);
  return scope.substr(0, end);
}

std::vector<std::string_view> ScopesDownTo(std::string_view scope) {
  Segments scopes;
  for (size_t end = 0; end < scope.size() && scopes.size() < kMaxScopeDepth;) {
    end = scope.find('/', end + 1);
    scopes.push_back(scope.substr(0, end));
  }
  return scopes;
}

std::string FoldLayers(std::string_view scope) {
  // Within an item of a list, "ln_1" and "ln_2" are two parts and no repeats.
  bool is_in_item = false;
  const auto fold = [&](std::string* text, std::string_view segment) {
    size_t number = LayerNumberAt(segment);
    if (is_in_item && number != 0) number = kNotFound;
    is_in_item |= number == 0;
    absl::StrAppend(text, segment.substr(0, number),
                    number == kNotFound ? "" : "*");
  };
  return absl::StrJoin(absl::StrSplit(scope, '/'), "/", fold);
}

ScopeAndPass LocateByName(std::string_view name, std::string_view type,
                          OpKind kind) {
  const std::string_view scope = ParentScope(name);
  if (absl::StrContains(scope, "jvp(")) return LocateJaxOp(scope);
  Segments segments = absl::StrSplit(scope, '/');
  if (RemoveGradientMarks(segments))
    return {absl::StrJoin(segments, "/"), Pass::kBackward};
  Pass pass = Pass::kOther;
  if (IsGraphType(type) && kind == OpKind::kCompute) {
    const bool updates = absl::StrContains(type, "Apply") ||
                         std::ranges::any_of(segments, NamesOptimizer);
    pass = updates                               ? Pass::kOptimizer
           : absl::StrContains(type, "Backward") ? Pass::kBackward
                                                 : Pass::kForward;
  }
  return {std::string(scope), pass};
}

std::string_view PassName(Pass pass) {
  constexpr std::string_view kNames[kPasses] = {
      "(other)", "forward", "backward", "optimizer", "(other)"};
  return kNames[static_cast<size_t>(pass)];
}

absl::StatusOr<ScopePattern> ScopePattern::Parse(std::string_view text) {
  ScopePattern pattern;
  pattern.only_root_ = text == kRootScope;
  if (pattern.only_root_) return pattern;
  pattern.segments_ = absl::StrSplit(text, '/', absl::SkipEmpty());
  constexpr size_t kMaxBytes = 4096;
  if (pattern.segments_.size() <= kMaxScopeDepth && text.size() <= kMaxBytes)
    return pattern;
  return absl::InvalidArgumentError(
      absl::StrCat("scope may have at most ", kMaxScopeDepth, " segments and ",
                   kMaxBytes, " bytes"));
}

std::optional<size_t> ScopePattern::Match(std::string_view scope) const {
  if (only_root_) return scope.empty() ? std::optional(0) : std::nullopt;
  // Bit i: the pattern's first i segments match what has been read.
  uint64_t states = 1;
  const auto is_done = [&] {
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (segments_[i] == "**") states |= (states >> i & 1) << (i + 1);
    }
    return (states >> segments_.size() & 1) != 0;
  };
  size_t depth = 0;
  for (const std::string_view segment :
       absl::StrSplit(scope, '/', absl::SkipEmpty())) {
    if (is_done()) return depth;
    uint64_t next = 0;
    for (size_t i = 0; i < segments_.size(); ++i) {
      if ((states >> i & 1) != 0 && SegmentMatches(segments_[i], segment))
        next |= uint64_t{1} << (segments_[i] == "**" ? i : i + 1);
    }
    if (next == 0) return std::nullopt;
    states = next;
    ++depth;
  }
  return is_done() ? std::optional(depth) : std::nullopt;
}

}  // namespace stepscope
