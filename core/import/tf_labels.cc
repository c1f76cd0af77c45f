#include "core/import/tf_labels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/model/op.h"

namespace stepscope::tf {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

std::string_view Before(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find(marker));
}

std::string_view After(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  return at == kNotFound ? std::string_view() : text.substr(at + marker.size());
}

bool ConsumeAnyCase(std::string_view& text, std::string_view prefix) {
  if (!absl::StartsWithIgnoreCase(text, prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// "[123B]" or "[1.5MB]", where MB means MiB. 0 for anything else.
int64_t ParseSize(std::string_view label) {
  if (!absl::ConsumePrefix(&label, "[")) return 0;
  std::string_view number = Before(label, "B]");
  const double unit = absl::ConsumeSuffix(&number, "M") ? 1 << 20 : 1;
  double value = 0;
  if (!absl::SimpleAtod(number, &value)) return 0;
  const double bytes = value * unit;
  return bytes > 0 && bytes < 0x1p63 ? std::llround(bytes) : 0;
}

// Where "#key=value#" or "@@" begins. The `#` in a C++ name, as in
// "{lambda()#1}", comes before a digit.
size_t FindMetadata(std::string_view text) {
  size_t hash = text.find('#');
  while (hash < text.size() - 1 && absl::ascii_isdigit(text[hash + 1])) {
    hash = text.find('#', hash + 1);
  }
  return std::min(hash, text.find("@@"));
}

bool IsOpType(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text.front()) &&
         std::ranges::all_of(text, [](char c) {
           return absl::ascii_isalnum(c) || c == '_' || c == '>';
         });
}

// Takes H, D or P off `text`. Arrays and unified memory are on the device.
char ConsumeMemoryKind(std::string_view& text) {
  if (text.empty()) return 0;
  const char kind = text.front();
  text.remove_prefix(1);
  return kind == 'A' || kind == 'U' ? 'D' : kind;
}

// Where the launch's figures begin in `label`, or its size.
size_t FindLaunch(std::string_view label) {
  if (label.starts_with("regs:")) return 0;
  const size_t at = label.find(" regs:");
  return std::min(at != kNotFound ? at : label.find(" grid:"), label.size());
}

std::optional<uint32_t> ParseCount(std::string_view text) {
  uint32_t count = 0;
  if (!absl::SimpleAtoi(text, &count)) return std::nullopt;
  return count;
}

std::optional<std::array<uint32_t, 3>> ParseTriple(std::string_view text) {
  const std::array<std::string_view, 3> parts =
      absl::StrSplit(text, absl::MaxSplits(',', 2));
  std::array<uint32_t, 3> triple{};
  for (size_t i = 0; i < triple.size(); ++i) {
    if (!absl::SimpleAtoi(parts[i], &triple[i])) return std::nullopt;
  }
  return triple;
}

}  // namespace

TransferLabel ParseTransferLabel(std::string_view label) {
  return {.source_device = Before(After(label, " from "), " to "),
          .bytes = ParseSize(label)};
}

Annotation ParseAnnotation(std::string_view text) {
  const std::string_view head = text.substr(0, FindMetadata(text));
  Annotation annotation = {.name = head};

  const size_t colon = head.find(':');
  if (colon != kNotFound && colon != 0) {
    const std::string_view rest = head.substr(colon + 1);
    const std::string_view type = Before(rest, ":");
    if (IsOpType(type)) {
      annotation = {head.substr(0, colon), type, After(rest, ":")};
      absl::ConsumePrefix(&annotation.detail, ":");
    } else if (type.empty() && !CopyType(After(rest, ":")).empty()) {
      // Otherwise a `::` with no type before it is part of a C++ name.
      annotation = {head.substr(0, colon), {}, After(rest, ":")};
    }
  }

  const std::string_view metadata = text.substr(head.size());
  if (absl::StrContains(metadata, "@@")) {
    annotation.detail = After(metadata, "@@");
  } else if (const size_t end = metadata.rfind("#::"); end != kNotFound) {
    annotation.detail = After(metadata.substr(end), "::");
  }
  return annotation;
}

std::string_view CopyType(std::string_view word) {
  absl::ConsumeSuffix(&word, "Async");
  if (absl::EqualsIgnoreCase(word, kMemset)) return kMemset;
  if (!ConsumeAnyCase(word, kMemcpy)) return {};
  if (word.empty() || word == "Other") return kMemcpy;

  const char from = ConsumeMemoryKind(word);
  if (!ConsumeAnyCase(word, "to") && !ConsumeAnyCase(word, "2")) return {};
  const char to = ConsumeMemoryKind(word);
  if (!word.empty()) return {};
  for (const std::string_view type :
       {"MemcpyHToD", "MemcpyDToH", "MemcpyDToD", "MemcpyHToH", "MemcpyPToP"}) {
    if (type[kMemcpy.size()] == from && type.back() == to) return type;
  }
  return kMemcpy;
}

TracedWork ParseTracedWork(std::string_view name, std::string_view label) {
  const Annotation in_name = ParseAnnotation(name);
  const std::string_view details = Before(label, "@@");
  const std::string_view first_word = Before(details, " ");

  // A name or label that is only a direction, or that ends in one.
  for (const std::string_view word :
       {in_name.detail, in_name.type, name, first_word}) {
    if (const std::string_view copy = CopyType(word); !copy.empty()) {
      return {.op_name = in_name.name, .copy_type = copy};
    }
  }

  const Annotation in_first_word = ParseAnnotation(first_word);
  std::string_view kernel = in_name.detail;
  if (kernel.empty()) {
    kernel = in_first_word.type.empty() ? details.substr(0, FindLaunch(details))
                                        : in_first_word.detail;
  }
  for (const Annotation& op :
       {in_name, ParseAnnotation(After(label, "@@")), in_first_word}) {
    if (!op.type.empty()) {
      return {.op_name = op.name, .op_type = op.type, .kernel = kernel};
    }
  }
  return {.op_name = in_name.name, .kernel = kernel};
}

KernelLaunch ParseKernelLaunch(std::string_view label) {
  label = Before(label, "@@");
  KernelLaunch launch;
  for (const std::string_view word :
       absl::StrSplit(label.substr(FindLaunch(label)), ' ')) {
    const std::string_view key = Before(word, ":");
    const std::string_view value = After(word, ":");
    if (key == "regs") {
      launch.registers_per_thread = ParseCount(value);
    } else if (key == "shm" || key == "static_shared") {
      launch.static_shared_bytes = ParseCount(value);
    } else if (key == "dynamic_shared") {
      launch.dynamic_shared_bytes = ParseCount(value);
    } else if (key == "grid") {
      launch.grid = ParseTriple(value);
    } else if (key == "block") {
      launch.block = ParseTriple(value);
    }
  }
  return launch;
}

}  // namespace stepscope::tf
