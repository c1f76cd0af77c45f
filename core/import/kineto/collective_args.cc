#include "core/import/kineto/collective_args.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "core/base/hash.h"
#include "core/cost/torch_cost.h"
#include "core/import/collective_names.h"
#include "core/model/text.h"
#include "re2/re2.h"

namespace stepscope::kineto {
namespace {

// By the name of a c10::ScalarType; 0 if it is unknown.
uint64_t ElementBytes(std::string_view type) {
  static constexpr std::pair<std::string_view, uint64_t> kSizes[] = {
      {"Float", 4}, {"BFloat16", 2}, {"Half", 2},        {"Double", 8},
      {"Long", 8},  {"Int", 4},      {"Short", 2},       {"Byte", 1},
      {"Char", 1},  {"Bool", 1},     {"ComplexFloat", 8}};
  for (const auto& [name, bytes] : kSizes) {
    if (name == type) return bytes;
  }
  return type.starts_with("Float8_") ? 1 : 0;
}

std::optional<uint64_t> Product(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

CollectiveGroup GroupOf(json::Value args) {
  const std::string_view name = args["Process Group Name"].text();
  std::string_view description = args["Process Group Description"].text();
  if (description.empty() || description == "undefined") description = name;
  CollectiveGroup group = {
      .size = args["Group size"].Uint32().value_or(0),
      .name = CleanUpName(description, CollectiveGroup::kMaxNameBytes).text};
  if (name.empty()) return group;
  // Groups that were split off together may share a name.
  const json::Value ranks = args["Process Group Ranks"];
  group.id = HashMix(HashBytes(name), HashBytes(ranks.text()));
  for (const json::Value rank : ranks)
    group.id = HashMix(group.id, HashBytes(rank.text()));
  return group;
}

// As `record_param_comms` and the kernels that it launches have them.
Collective FromParameters(std::string_view name, json::Value args) {
  Collective collective = {.kind = CollectiveKindOf(name),
                           .group = GroupOf(args)};
  if (const std::optional<int64_t> sequence = args["Seq"].Integer();
      sequence >= 0)
    collective.sequence = sequence;
  const int64_t elements =
      std::max(args["In msg nelems"].Integer().value_or(-1),
               args["Out msg nelems"].Integer().value_or(-1));
  if (const uint64_t each = ElementBytes(args["dtype"].text());
      each > 0 && elements >= 0)
    collective.bytes = Product(elements, each);
  return collective;
}

// Of the tensors that `record_shapes` lists.
std::optional<uint64_t> InputBytes(json::Value args) {
  std::optional<uint64_t> sum;
  const json::Value types = args["Input type"];
  auto type = types.begin();
  for (const json::Value shape : args["Input Dims"]) {
    if (type == types.end()) break;
    std::optional<uint64_t> bytes = TorchElementBytes((*type).text());
    ++type;
    if (bytes == 0) return std::nullopt;
    for (const json::Value size : shape) {
      const std::optional<uint32_t> count = size.Uint32();
      bytes = count ? Product(*bytes, *count) : std::nullopt;
      if (!bytes) return std::nullopt;
    }
    sum = sum.value_or(0) + *bytes;
  }
  return sum;
}

}  // namespace

std::optional<Collective> ReadCollective(std::string_view name,
                                         json::Value args) {
  if (const std::string_view named = args["Collective name"].text();
      !named.empty()) {
    if (named == "wait" || named == "init") return std::nullopt;
    return FromParameters(named, args);
  }
  static const LazyRE2 kBackend = {"(?:gloo|mpi|ucc|[nrxh]ccl):", RE2::Latin1};
  if (!RE2::Consume(&name, *kBackend)) return std::nullopt;
  return Collective{.kind = CollectiveKindOf(name), .bytes = InputBytes(args)};
}

}  // namespace stepscope::kineto
