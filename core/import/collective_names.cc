#include "core/import/collective_names.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace stepscope {

CollectiveKind CollectiveKindOf(std::string_view name) {
  using enum CollectiveKind;
  // A name that holds another comes first.
  static constexpr std::pair<std::string_view, CollectiveKind> kWords[] = {
      {"reducescatter", kReduceScatter},
      {"allreduce", kAllReduce},
      {"crossdevicereduce", kAllReduce},
      {"allgather", kAllGather},
      {"alltoall", kAllToAll},
      {"barrier", kBarrier},
      {"broadcast", kBroadcast},
      {"send", kSendReceive},
      {"recv", kSendReceive},
      {"permute", kSendReceive},
      {"reduce", kReduce},
      {"gather", kGather},
      {"scatter", kScatter},
  };
  constexpr size_t kTellingBytes = 256;
  const std::string plain =
      absl::StrReplaceAll(absl::AsciiStrToLower(name.substr(0, kTellingBytes)),
                          {{"_", ""}, {"-", ""}});
  for (const auto& [word, kind] : kWords) {
    if (absl::StrContains(plain, word)) return kind;
  }
  return kOther;
}

}  // namespace stepscope
