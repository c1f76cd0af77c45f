#ifndef STEPSCOPE_CORE_RECORD_CATALOG_BUILDER_H_
#define STEPSCOPE_CORE_RECORD_CATALOG_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/step/sites.h"

namespace stepscope {

// Passing any of these loses detail, but never changes a total.
struct CatalogLimits {
  // Ops in the tables. Kernels and the report's own rows may be as many again.
  // Later ones add to kOtherOps. It bounds calls too, which then roll up.
  uint32_t max_ops = 200'000;
  // Of all ops' names and inputs. Later ops add to kOtherOps too.
  size_t max_text_bytes = 256 << 20;
  // Later shapes are counted, but not kept.
  uint32_t max_outputs_per_op = 32;
  // Later variants are spelled out in each record.
  uint32_t max_variants_per_op = 128;
  // For shapes, calls and variants together.
  size_t max_detail_bytes = 128 << 20;
};

// Assigns a run's ids. A catalog is stored as the chunks that TakeChunk gave,
// and Load replays them. Not thread-safe.
class CatalogBuilder {
 public:
  enum class Growth : bool { kWithinLimits, kUnlimited };

  explicit CatalogBuilder(CatalogLimits limits = {}) : limits_(limits) {}
  CatalogBuilder(CatalogBuilder&&) = default;
  CatalogBuilder& operator=(CatalogBuilder&&) = default;

  const Catalog& catalog() const { return catalog_; }
  size_t memory_bytes() const;

  // Replaces the ids of `sites` in a measured step with this catalog's, and
  // adds what is new. Bind one table's steps on one thread at a time.
  StepRecord Bind(const Sites& sites, StepRecord record);

  // Adds what `other` has, so that runs can be merged. Unless `growth` is
  // unlimited, each new op adds to a kOtherOps of its type.
  IdMapping Absorb(const Catalog& other, Growth growth = Growth::kUnlimited);

  // What was added since the last call, other than by Load.
  std::optional<std::string> TakeChunk();
  // After an error the builder is of no use.
  absl::Status Load(std::string_view chunk);

 private:
  // What an entry of a chunk starts with.
  enum EntryKind : uint8_t {
    kOpEntry,
    kOutputsEntry,
    kVariantEntry,
    kTextEntry,
    kCallEntry,
    kEntryKinds
  };

  struct DetailCounts {
    uint32_t outputs = 0;
    uint32_t variants = 0;
  };

  // An OpCall, with its texts spelled out.
  struct SpelledCall {
    auto Fields() const {
      return std::tie(op, scope, source, input_shapes, pass, is_rolled_up);
    }
    // Of all but its shapes.
    uint64_t PlaceHash() const;

    OpId op = 0;
    std::string_view scope;
    std::string_view source;
    std::string_view input_shapes;
    Pass pass = Pass::kUnknown;
    bool is_rolled_up = false;
  };

  SiteBindings::Binding BindSite(const Sites& sites, SiteId id);
  Op OtherOpOfType(const Op& op) const;

  // Each gives the id of its argument. If that is new and there is no room:
  // kOtherOps, kUnlistedOutputs and kNoVariant.
  OpId InternOp(const Op& op, Growth growth);
  OutputsId InternOutputs(OpId op, const std::vector<Shape>& shapes,
                          Growth growth);
  VariantId InternVariant(const Variant& variant, Growth growth);
  // These are in catalog_calls.cc. Without room, a call rolls up and a text
  // is the empty one.
  CallId InternCall(SpelledCall call, Growth growth);
  uint32_t InternText(std::string_view text, Growth growth);
  // Gives kNoCall if `call` is new and `may_add` is false.
  CallId FindOrAddCall(const SpelledCall& call, bool may_add);
  void LoadCall(ByteReader& reader);

  CatalogLimits limits_;
  Catalog catalog_;
  // Tells bindings that this builder made from those of one that was dropped.
  std::shared_ptr<const void> identity_ = std::make_shared<char>();

  // By a hash of an op's identity, or of another entry's stored form.
  absl::flat_hash_map<uint64_t, uint32_t> ids_;
  absl::flat_hash_map<uint64_t, OpId> name_groups_;
  absl::flat_hash_map<uint64_t, OpId> type_groups_;
  std::vector<DetailCounts> detail_counts_;  // By OpId.
  std::vector<uint8_t> call_variants_;       // By CallId; it stops at a few.
  // By hash: the calls' scopes with their ancestors, and the calls without
  // their shapes.
  absl::flat_hash_set<uint64_t> scopes_;
  absl::flat_hash_set<uint64_t> places_;
  uint32_t table_ops_ = 0;
  size_t text_bytes_ = 0;
  size_t detail_bytes_ = 0;
  ByteWriter chunk_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_CATALOG_BUILDER_H_
