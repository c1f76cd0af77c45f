#include "core/import/kineto/process_groups.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/import/json/value.h"

namespace stepscope::kineto {
namespace {

// What the ranks of a group divide among them.
enum class Divides : uint8_t { kUnknown, kLayers, kData, kTensors };

// A DeviceMesh calls a group `mesh_` and its dimension's name, and Megatron
// such as DATA_PARALLEL_GROUP. Only the first word counts: `mesh_infer_pp` is
// of another model than the one that is trained.
Divides DividedBy(std::string_view description) {
  const std::string lower = absl::AsciiStrToLower(description);
  std::string_view word = absl::StripPrefix(lower, "mesh_");
  word = word.substr(0, word.find_first_of("_:"));
  const auto is_any = [word](std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, word) != words.end();
  };
  if (is_any({"pp", "pipe", "pipeline"})) return Divides::kLayers;
  if (is_any({"dp", "ddp", "fsdp", "data", "replicate", "shard"}))
    return Divides::kData;
  if (is_any({"tp", "tensor", "cp", "context", "sp", "ep", "expert"}))
    return Divides::kTensors;
  return Divides::kUnknown;
}

}  // namespace

std::string PeerGroupOf(json::Value distributed_info) {
  const std::optional<uint32_t> rank = distributed_info["rank"].Uint32();
  if (!rank) return "";
  std::vector<uint32_t> replicas;
  absl::btree_set<std::vector<uint32_t>> alike;
  for (const json::Value group : distributed_info["pg_config"]) {
    const Divides divides = DividedBy(group["pg_desc"].text());
    if (divides == Divides::kUnknown) continue;
    std::vector<uint32_t> ranks;
    for (const json::Value member : group["ranks"]) {
      if (const std::optional<uint32_t> number = member.Uint32())
        ranks.push_back(*number);
    }
    const auto own = std::ranges::find(ranks, *rank);
    if (own == ranks.end()) continue;
    if (divides == Divides::kLayers) {
      // Its place in its pipeline also unites tensor-parallel ranks.
      return ranks.size() < 2 ? ""
                              : absl::StrCat("stage-", own - ranks.begin());
    }
    if (divides == Divides::kData && ranks.size() > replicas.size())
      replicas = ranks;
    alike.insert(std::move(ranks));
  }
  // Ranks that no such group accounts for may be other stages.
  double accounted = 1;
  for (const std::vector<uint32_t>& ranks : alike)
    accounted *= static_cast<double>(ranks.size());
  if (replicas.size() < 2 ||
      accounted >= distributed_info["world_size"].Uint32().value_or(0))
    return "";
  return absl::StrCat("replicas-of-", std::ranges::min(replicas));
}

uint32_t OnlyGroupSize(json::Value distributed_info) {
  const std::optional<uint32_t> ranks = distributed_info["world_size"].Uint32();
  const json::Value groups = distributed_info["pg_config"];
  if (groups.begin() == groups.end()) return 0;
  for (const json::Value group : groups) {
    if (group["pg_size"].Uint32() != ranks) return 0;
  }
  return ranks.value_or(0);
}

}  // namespace stepscope::kineto
