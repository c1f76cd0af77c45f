#include "core/import/xspace/op_names.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "core/base/words.h"
#include "core/import/tf_labels.h"
#include "core/model/op.h"

namespace stepscope::xspace {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// A name with bytes beyond ASCII still names an op, though no graph allows it.
bool IsTensorFlowName(std::string_view name) {
  return !name.empty() && !absl::StrContains("_/>-", name[0]) &&
         std::ranges::all_of(name, [](char c) {
           return IsWordCharacter(c) || absl::StrContains("./>-", c) ||
                  !absl::ascii_isascii(c);
         });
}

bool IsTensorFlowType(std::string_view type) {
  return !type.empty() && (absl::ascii_isupper(type[0]) || type[0] == '_') &&
         std::ranges::all_of(type, IsWordCharacter);
}

bool IsJaxType(std::string_view type) {
  return !type.empty() && !absl::ascii_isdigit(type[0]) &&
         std::ranges::all_of(type, [](char c) {
           return IsWordCharacter(c) && !absl::ascii_isupper(c);
         });
}

// A primitive's parameters, in brackets, may hold any character.
std::string_view WithoutParameters(std::string_view text) {
  if (!text.ends_with(']')) return text;
  int depth = 0;
  for (size_t i = text.size(); i-- > 0;) {
    if (text[i] == ']') ++depth;
    if (text[i] == '[' && --depth == 0) return text.substr(0, i);
  }
  return text;
}

}  // namespace

std::optional<OpName> ParseOpName(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == kNotFound) {
    for (const std::string_view copy :
         {"MemcpyHToD", "MemcpyDToH", "MemcpyDToD", "MemcpyHToH"}) {
      if (absl::StartsWithIgnoreCase(text, copy)) return OpName{text, copy};
    }
    return std::nullopt;
  }
  if (colon == 0 || text[0] == '$') return std::nullopt;  // A Python frame.
  const std::string_view name = text.substr(0, colon);
  const std::string_view type = text.substr(colon + 1);
  if (name == "Iterator") return OpName{text, "Dataset"};
  if (type.empty()) return OpName{name, TypeOfPath(name)};
  if (IsTensorFlowName(name) && IsTensorFlowType(type)) {
    return OpName{name, type};
  }
  if (const std::string_view bare = WithoutParameters(type); IsJaxType(bare)) {
    return OpName{name, bare};
  }
  return std::nullopt;
}

bool NamesAHostOp(std::string_view text) {
  const std::optional<OpName> op = ParseOpName(text);
  return op && !text.ends_with(':') && IsTensorFlowType(op->type);
}

bool IsGradient(std::string_view name) {
  return absl::StrContains(name, "gradient_tape/") ||
         absl::StrContains(name, "gradients/");
}

std::string_view TypeOfPath(std::string_view path) {
  path = WithoutParameters(path);
  path.remove_prefix(path.rfind('/') + 1);
  const size_t stem = path.find_last_not_of("0123456789");
  const bool is_numbered =
      stem != kNotFound && stem + 1 < path.size() && path[stem] == '_';
  return is_numbered ? path.substr(0, stem) : path;
}

std::string_view StemOfInstruction(std::string_view name) {
  return name.substr(0, name.find('.'));
}

OpKind KindOfOpcode(std::string_view opcode) {
  if (StartsWithAny(opcode, {"all-reduce", "all-gather", "all-to-all",
                             "ragged-all-to-all", "reduce-scatter",
                             "collective-", "cross-replica-sum", "send", "recv",
                             "host send", "host recv"})) {
    return OpKind::kCommunication;
  }
  // A plain `copy` changes a tensor's layout, as a transpose does.
  if (StartsWithAny(opcode, {"copy-start", "copy-done", "outfeed"})) {
    return OpKind::kCopy;
  }
  return opcode == "infeed" ? OpKind::kInput : OpKind::kCompute;
}

bool IsControlFlow(std::string_view opcode) {
  return opcode == "while" || opcode == "conditional" || opcode == "call";
}

bool IsJaxCollective(std::string_view stem) {
  return StartsWithAny(
      stem, {"psum", "pmax", "pmin", "ppermute", "all_gather", "all_to_all",
             "ragged_all_to_all", "reduce_scatter"});
}

std::string_view CopyTypeOfEvent(std::string_view name) {
  if (name == "FillBuffer") return tf::kMemset;
  if (name.starts_with("__amd_rocclr_copy")) return tf::kMemcpy;
  const std::string_view direction = absl::StripSuffix(name, "2D");
  if (direction == "CopyHostToDevice") return "MemcpyHToD";
  if (direction == "CopyDeviceToHost") return "MemcpyDToH";
  if (direction == "CopyDeviceToDevice") return "MemcpyDToD";
  return tf::CopyType(name);
}

}  // namespace stepscope::xspace
