#include "core/record/catalog.h"

#include <cstdint>
#include <utility>

#include "core/base/bytes.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

constexpr uint64_t kHasMemory = 1;
constexpr uint64_t kHasCost = 2;
constexpr uint64_t kHasTransfer = 4;
// The next three bits hold the cost's Precision.
constexpr int kPrecisionShift = 3;
constexpr uint64_t kHasCall = 64;

int64_t ReadSize(ByteReader& reader) {
  return static_cast<int64_t>(reader.Uint() & INT64_MAX);
}

}  // namespace

Variant Catalog::MakeVariant(OpId op, OutputsId outputs, CallId call,
                             Footprint footprint) const {
  const OpEntry& entry = ops_[op];
  return {.op = op,
          .name_group = entry.name_group,
          .type_group = entry.type_group,
          .shown_in = entry.op.shown_in,
          .outputs = outputs,
          .call = call,
          .footprint = std::move(footprint)};
}

// One more than the id, so that kUnlistedOutputs wraps to 0.
void Catalog::WriteOutputsId(OutputsId id, ByteWriter& writer) {
  writer.Uint(id + 1);
}

OutputsId Catalog::ReadOutputsId(ByteReader& reader) const {
  return reader.Below(uint64_t{outputs_count()} + 1) - 1;
}

void Catalog::WriteVariant(const Variant& variant, ByteWriter& writer) {
  const auto& [memory, cost, transfer_bytes, tensor_bytes] = variant.footprint;
  writer.Uint(variant.op);
  WriteOutputsId(variant.outputs, writer);
  const auto precision = static_cast<uint64_t>(cost.value_or(Cost()).precision);
  writer.Uint((memory ? kHasMemory : 0) | (cost ? kHasCost : 0) |
              (transfer_bytes ? kHasTransfer : 0) |
              precision << kPrecisionShift |
              (variant.call != kNoCall ? kHasCall : 0));
  if (variant.call != kNoCall) writer.Uint(variant.call);
  if (memory) {
    writer.Uint(memory->allocated_bytes);
    writer.Uint(memory->peak_bytes);
    writer.Uint(memory->temporary_bytes);
    writer.Uint(memory->persistent_bytes);
  }
  if (cost) {
    writer.Uint(cost->flops);
    writer.Uint(cost->bytes_accessed);
  }
  if (transfer_bytes) writer.Uint(*transfer_bytes);
  writer.Uint(tensor_bytes.size());
  for (const int64_t bytes : tensor_bytes) writer.Uint(bytes);
}

Variant Catalog::ReadVariant(ByteReader& reader) const {
  const OpId op = reader.Below(op_count());
  const OutputsId outputs = ReadOutputsId(reader);
  const uint64_t parts = reader.Uint();
  const CallId call =
      (parts & kHasCall) != 0 ? reader.Below(call_count()) : kNoCall;
  if (reader.ok() && call != kNoCall && calls_[call].op != op) reader.Fail();
  Footprint footprint;
  if ((parts & kHasMemory) != 0) {
    footprint.memory = {ReadSize(reader), ReadSize(reader), ReadSize(reader),
                        ReadSize(reader)};
  }
  const uint64_t precision = (parts & ~kHasCall) >> kPrecisionShift;
  if (precision >= kPrecisions) {
    reader.Fail();
  } else if ((parts & kHasCost) != 0) {
    footprint.cost = {reader.Uint(), reader.Uint(),
                      static_cast<Precision>(precision)};
  }
  if ((parts & kHasTransfer) != 0) footprint.transfer_bytes = ReadSize(reader);
  footprint.tensor_bytes.resize(reader.Count());
  for (int64_t& bytes : footprint.tensor_bytes) bytes = ReadSize(reader);
  return reader.ok() ? MakeVariant(op, outputs, call, std::move(footprint))
                     : Variant{};
}

}  // namespace stepscope
