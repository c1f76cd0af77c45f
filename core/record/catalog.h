// A run's dictionary. Steps repeat themselves, so a record names what an event
// was by one small id, and all that is known about it stands here once.
#ifndef STEPSCOPE_CORE_RECORD_CATALOG_H_
#define STEPSCOPE_CORE_RECORD_CATALOG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/append_only.h"
#include "core/base/bytes.h"
#include "core/model/op.h"
#include "core/model/op_call.h"

namespace stepscope {

// Ids count from 0, and mean something only within one catalog.
using OpId = uint32_t;
using OutputsId = uint32_t;
using VariantId = uint32_t;
using CallId = uint32_t;

// Of executions for which the profile tells no more than the op.
inline constexpr CallId kNoCall = UINT32_MAX;

// Outputs beyond those that are kept for an op.
inline constexpr OutputsId kUnlistedOutputs = UINT32_MAX;

// The name and type of what ops add to once a run has too many. Likewise for
// source lines and input shapes.
inline constexpr std::string_view kOtherOps = "(other)";

// What one execution used, besides time.
struct Footprint {
  std::optional<MemoryUse> memory;
  std::optional<Cost> cost;
  std::optional<int64_t> transfer_bytes;
  absl::InlinedVector<int64_t, 2> tensor_bytes;  // Allocated, for each output.
};

// The calls of one op from one place, with one set of input shapes.
struct CatalogCall : OpCall {
  OpId op = 0;
  // It stands in for calls that had no room: in an ancestor of their scope, or
  // with kOtherOps for their source or shapes.
  bool is_rolled_up = false;
};

// One way in which an op ran.
struct Variant {
  OpId op = 0;
  // The first op in the tables with this one's side, name and type, and the
  // first with its side and type. They stand for rows that merge devices.
  OpId name_group = 0;
  OpId type_group = 0;
  ShownIn shown_in = ShownIn::kTablesAndReport;  // The op's, at hand.
  OutputsId outputs = kUnlistedOutputs;
  CallId call = kNoCall;
  Footprint footprint;
};

// A snapshot: cheap to copy, and safe to read while its builder goes on.
class Catalog {
 public:
  uint32_t op_count() const { return ops_.size(); }
  uint32_t outputs_count() const { return outputs_.size(); }
  uint32_t variant_count() const { return variants_.size(); }
  uint32_t call_count() const { return calls_.size(); }
  uint32_t text_count() const { return texts_.size() + 1; }

  const Op& op(OpId id) const { return ops_[id].op; }
  OpId name_group(OpId id) const { return ops_[id].name_group; }
  OpId type_group(OpId id) const { return ops_[id].type_group; }
  // An execution's outputs, by OutputIndex. `id` is not kUnlistedOutputs.
  const std::vector<Shape>& outputs(OutputsId id) const {
    return outputs_[id].shapes;
  }
  const Variant& variant(VariantId id) const { return variants_[id]; }
  const CatalogCall& call(CallId id) const { return calls_[id]; }
  // Of a call or a lane.
  std::string_view text(uint32_t id) const {
    return id == 0 ? std::string_view() : texts_[id - 1];
  }

  Variant MakeVariant(OpId op, OutputsId outputs, CallId call,
                      Footprint footprint) const;

  // Ids that are read must be in this catalog, or the reader fails.
  static void WriteOutputsId(OutputsId id, ByteWriter& writer);
  OutputsId ReadOutputsId(ByteReader& reader) const;
  static void WriteVariant(const Variant& variant, ByteWriter& writer);
  Variant ReadVariant(ByteReader& reader) const;

 private:
  friend class CatalogBuilder;

  struct OpEntry {
    Op op;
    OpId name_group = 0;
    OpId type_group = 0;
  };
  struct OutputsEntry {
    OpId op = 0;
    std::vector<Shape> shapes;
  };

  AppendOnly<OpEntry> ops_;
  AppendOnly<OutputsEntry> outputs_;
  AppendOnly<Variant> variants_;
  AppendOnly<CatalogCall> calls_;
  AppendOnly<std::string> texts_;
};

// For each id of one catalog, the id of the same thing in another. Where
// that had no room, several ops have one id and a variant has none.
struct IdMapping {
  static constexpr VariantId kNoVariant = UINT32_MAX;

  std::vector<OpId> ops;
  std::vector<OpId> name_groups;  // By the first catalog's op id.
  std::vector<OpId> type_groups;
  std::vector<OutputsId> outputs;
  std::vector<VariantId> variants;
  std::vector<CallId> calls;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_CATALOG_H_
