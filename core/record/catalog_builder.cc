#include "core/record/catalog_builder.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/fingerprint.h"
#include "core/base/hash.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "core/record/catalog.h"
#include "core/record/op_codec.h"
#include "core/record/step_record.h"
#include "core/step/sites.h"

namespace stepscope {
namespace {

// An entry's share of one hash table, which is about half full.
constexpr size_t kIndexBytes = 28;

static_assert(IdMapping::kNoVariant == kNoIndex);

// A call may list so many variants even when its op has too many.
constexpr uint8_t kVariantsOfAnyCall = 4;

uint64_t TypeHash(const Op& op) {
  return HashMix(HashBytes(op.type), static_cast<uint64_t>(op.side));
}

Footprint FootprintOf(const Sites& sites, SiteId id) {
  const Site& site = sites.sites[id];
  const auto& tensor_bytes = sites.outputs[site.outputs].allocated_bytes;
  return {site.memory,
          site.cost,
          site.transfer_bytes,
          {tensor_bytes.begin(), tensor_bytes.end()}};
}

void WriteShapes(const std::vector<Shape>& shapes, ByteWriter& writer) {
  writer.Uint(shapes.size());
  for (const Shape& shape : shapes) {
    writer.Int(shape.dtype);
    writer.Uint(shape.unknown_rank ? 1 : 0);
    writer.Uint(shape.dims.size());
    for (const int64_t size : shape.dims) writer.Int(size);
  }
}

std::vector<Shape> ReadShapes(ByteReader& reader) {
  std::vector<Shape> shapes(reader.Count());
  for (Shape& shape : shapes) {
    shape.dtype = static_cast<int32_t>(reader.Int());
    shape.unknown_rank = reader.Uint() != 0;
    shape.dims.resize(reader.Count());
    for (int64_t& size : shape.dims) size = reader.Int();
  }
  return shapes;
}

}  // namespace

size_t CatalogBuilder::memory_bytes() const {
  return catalog_.op_count() *
             (sizeof(Catalog::OpEntry) + sizeof(DetailCounts)) +
         (ids_.size() + name_groups_.size() + type_groups_.size() +
          scopes_.size() + places_.size()) *
             kIndexBytes +
         text_bytes_ + detail_bytes_;
}

StepRecord CatalogBuilder::Bind(const Sites& sites, StepRecord record) {
  SiteBindings& bindings = *sites.bindings;
  if (bindings.builder != identity_) bindings = {.builder = identity_};
  if (bindings.sites.size() < sites.sites.size()) {
    bindings.ops.resize(sites.ops.size(), kNoIndex);
    bindings.sites.resize(sites.sites.size());
  }
  const auto binding_of = [&](SiteId site) {
    SiteBindings::Binding& binding = bindings.sites[site];
    if (binding.op == kNoIndex) [[unlikely]] {
      binding = BindSite(sites, site);
    }
    return binding;
  };

  absl::flat_hash_map<SiteId, uint32_t> unlisted_indexes;
  for (Sample& sample : record.samples) {
    const SiteId site = sample.variant;
    const SiteBindings::Binding binding = binding_of(site);
    sample.variant = binding.variant;
    if (binding.variant != IdMapping::kNoVariant) [[likely]] {
      continue;
    }
    const auto [index, added] =
        unlisted_indexes.try_emplace(site, record.unlisted.size());
    if (added) {
      record.unlisted.push_back(catalog_.MakeVariant(
          binding.op, binding.outputs, binding.call, FootprintOf(sites, site)));
    }
    sample.variant = index->second | StepRecord::kUnlistedBit;
  }
  for (StepRecord::AllocatorPeak& peak : record.allocator_peaks)
    peak.allocator = binding_of(peak.allocator).op;
  for (Layout::Lane& lane : record.layout.lanes) {
    for (uint32_t* text : {&lane.device, &lane.name})
      *text = InternText(sites.texts[*text].text, Growth::kWithinLimits);
  }
  return record;
}

SiteBindings::Binding CatalogBuilder::BindSite(const Sites& sites, SiteId id) {
  const Site& site = sites.sites[id];
  OpId& op = sites.bindings->ops[site.op];
  if (op == kNoIndex)
    op = InternOp(sites.SpellOut(sites.ops[site.op]), Growth::kWithinLimits);
  // Ops that add to kOtherOps have no shapes in common.
  const uint32_t kept = IsOtherOp(catalog_.op(op)) ? 0 : site.outputs;
  const OutputsId outputs =
      InternOutputs(op, sites.outputs[kept].shapes, Growth::kWithinLimits);
  const CallId call =
      site.call.empty() ? kNoCall
                        : InternCall({op, sites.texts[site.call.scope].text,
                                      sites.texts[site.call.source].text,
                                      sites.texts[site.call.input_shapes].text,
                                      site.call.pass},
                                     Growth::kWithinLimits);
  return {InternVariant(
              catalog_.MakeVariant(op, outputs, call, FootprintOf(sites, id)),
              Growth::kWithinLimits),
          op, outputs, call};
}

OpId CatalogBuilder::InternOp(const Op& op, Growth growth) {
  const uint64_t hash = Fingerprint(op.Identity());
  if (const auto found = ids_.find(hash); found != ids_.end())
    return found->second;
  const OpId id = catalog_.op_count();
  const uint32_t held = InTables(op.shown_in) ? table_ops_ : id - table_ops_;
  if (growth == Growth::kWithinLimits &&
      (held >= limits_.max_ops || text_bytes_ >= limits_.max_text_bytes)) {
    return InternOp(OtherOp(op), Growth::kUnlimited);
  }

  const size_t chunk_bytes = chunk_.view().size();
  chunk_.Uint(kOpEntry);
  WriteOp(op, chunk_);
  text_bytes_ += chunk_.view().size() - chunk_bytes;
  detail_counts_.emplace_back();
  Catalog::OpEntry added{op, id, id};
  if (InTables(op.shown_in)) {
    ++table_ops_;
    const uint64_t type_hash = TypeHash(op);
    added.type_group = type_groups_.try_emplace(type_hash, id).first->second;
    added.name_group =
        name_groups_.try_emplace(HashMix(type_hash, HashBytes(op.name)), id)
            .first->second;
  }
  return ids_[hash] = catalog_.ops_.Append(std::move(added));
}

OutputsId CatalogBuilder::InternOutputs(OpId op,
                                        const std::vector<Shape>& shapes,
                                        Growth growth) {
  ByteWriter entry;
  entry.Uint(kOutputsEntry);
  entry.Uint(op);
  WriteShapes(shapes, entry);
  const uint64_t hash = HashMix(HashBytes(entry.view()), kOutputsEntry);
  if (const auto found = ids_.find(hash); found != ids_.end())
    return found->second;
  if (growth == Growth::kWithinLimits &&
      (detail_counts_[op].outputs >= limits_.max_outputs_per_op ||
       detail_bytes_ >= limits_.max_detail_bytes)) {
    return kUnlistedOutputs;
  }

  chunk_.Raw(entry.view());
  ++detail_counts_[op].outputs;
  detail_bytes_ += sizeof(Catalog::OutputsEntry);
  for (const Shape& shape : shapes) {
    detail_bytes_ += sizeof(Shape) + shape.dims.size() * sizeof(int64_t);
  }
  return ids_[hash] = catalog_.outputs_.Append({op, shapes});
}

VariantId CatalogBuilder::InternVariant(const Variant& variant, Growth growth) {
  ByteWriter entry;
  entry.Uint(kVariantEntry);
  Catalog::WriteVariant(variant, entry);
  const uint64_t hash = HashMix(HashBytes(entry.view()), kVariantEntry);
  if (const auto found = ids_.find(hash); found != ids_.end())
    return found->second;
  const bool call_has_room = variant.call != kNoCall &&
                             call_variants_[variant.call] < kVariantsOfAnyCall;
  const bool op_has_room =
      detail_counts_[variant.op].variants < limits_.max_variants_per_op;
  if (growth == Growth::kWithinLimits &&
      (!(call_has_room || op_has_room) ||
       detail_bytes_ >= limits_.max_detail_bytes)) {
    return IdMapping::kNoVariant;
  }

  if (call_has_room) ++call_variants_[variant.call];
  chunk_.Raw(entry.view());
  ++detail_counts_[variant.op].variants;
  detail_bytes_ +=
      sizeof(Variant) + variant.footprint.tensor_bytes.size() * sizeof(int64_t);
  return ids_[hash] = catalog_.variants_.Append(variant);
}

// A type that has a row must have all its time there.
Op CatalogBuilder::OtherOpOfType(const Op& op) const {
  constexpr size_t kMostTypes = 4096;
  Op other = OtherOp(op);
  if (InTables(op.shown_in) &&
      (type_groups_.contains(TypeHash(op)) || type_groups_.size() < kMostTypes))
    other.type = op.type;
  return other;
}

IdMapping CatalogBuilder::Absorb(const Catalog& other, Growth growth) {
  IdMapping mapping;
  // Ops that add to kOtherOps have no shapes in common.
  std::vector<bool> is_other;
  for (OpId id = 0; id < other.op_count(); ++id) {
    const Op& op = other.op(id);
    const bool fits = growth == Growth::kUnlimited ||
                      ids_.contains(Fingerprint(op.Identity()));
    const OpId own =
        InternOp(fits ? op : OtherOpOfType(op), Growth::kUnlimited);
    is_other.push_back(!fits);
    mapping.ops.push_back(own);
    mapping.name_groups.push_back(catalog_.name_group(own));
    mapping.type_groups.push_back(catalog_.type_group(own));
  }
  for (OutputsId id = 0; id < other.outputs_count(); ++id) {
    const auto& [op, shapes] = other.outputs_[id];
    mapping.outputs.push_back(
        is_other[op] ? InternOutputs(mapping.ops[op], {}, Growth::kUnlimited)
                     : InternOutputs(mapping.ops[op], shapes, growth));
  }
  for (CallId id = 0; id < other.call_count(); ++id) {
    const CatalogCall& call = other.call(id);
    mapping.calls.push_back(InternCall(
        {mapping.ops[call.op], other.text(call.scope), other.text(call.source),
         other.text(call.input_shapes), call.pass, call.is_rolled_up},
        growth));
  }
  for (VariantId id = 0; id < other.variant_count(); ++id) {
    const Variant& variant = other.variant(id);
    const OutputsId outputs = variant.outputs == kUnlistedOutputs
                                  ? kUnlistedOutputs
                                  : mapping.outputs[variant.outputs];
    const CallId call =
        variant.call == kNoCall ? kNoCall : mapping.calls[variant.call];
    mapping.variants.push_back(
        InternVariant(catalog_.MakeVariant(mapping.ops[variant.op], outputs,
                                           call, variant.footprint),
                      growth));
  }
  return mapping;
}

std::optional<std::string> CatalogBuilder::TakeChunk() {
  if (chunk_.view().empty()) return std::nullopt;
  return chunk_.Finish();
}

absl::Status CatalogBuilder::Load(std::string_view chunk) {
  ByteWriter untaken = std::exchange(chunk_, {});
  ByteReader reader(chunk);
  // No chunk is empty, and four zero bytes would pass for an empty one.
  if (reader.AtEnd()) reader.Fail();
  while (!reader.AtEnd()) {
    const size_t entries = ids_.size();
    const uint32_t kind = reader.Below(kEntryKinds);
    if (kind == kOpEntry) {
      const Op op = ReadOp(reader);
      if (reader.ok()) InternOp(op, Growth::kUnlimited);
    } else if (kind == kOutputsEntry) {
      const OpId op = reader.Below(catalog_.op_count());
      const std::vector<Shape> shapes = ReadShapes(reader);
      if (reader.ok()) InternOutputs(op, shapes, Growth::kUnlimited);
    } else if (kind == kTextEntry) {
      const std::string_view text = reader.Text();
      if (IsCleanText(text)) InternText(text, Growth::kUnlimited);
    } else if (kind == kCallEntry) {
      LoadCall(reader);
    } else {
      const Variant variant = catalog_.ReadVariant(reader);
      if (reader.ok()) InternVariant(variant, Growth::kUnlimited);
    }
    // A repeated entry would shift every later id.
    if (ids_.size() == entries) reader.Fail();
  }
  chunk_ = std::move(untaken);
  return reader.Finish("a run's catalog");
}

}  // namespace stepscope
