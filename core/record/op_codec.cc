#include "core/record/op_codec.h"

#include <cstdint>
#include <string>

#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "core/record/catalog.h"

namespace stepscope {
namespace {

void WriteIdentity(const Op& op, ByteWriter& writer) {
  writer.Uint(static_cast<uint64_t>(op.scope));
  writer.Uint(static_cast<uint64_t>(op.side));
  writer.Uint(static_cast<uint64_t>(op.kind));
  writer.Uint(op.is_eager ? 1 : 0);
  for (const std::string* text :
       {&op.device, &op.name, &op.type, &op.source_device, &op.kernel}) {
    writer.Text(*text);
  }
  for (const auto& sizes : {op.launch.grid, op.launch.block}) {
    writer.Uint(sizes ? 1 : 0);
    if (!sizes) continue;
    for (const uint32_t size : *sizes) writer.Uint(size);
  }
  for (const auto& value :
       {op.launch.registers_per_thread, op.launch.static_shared_bytes,
        op.launch.dynamic_shared_bytes}) {
    writer.OptionalInt(value);
  }
}

}  // namespace

void WriteOp(const Op& op, ByteWriter& writer) {
  WriteIdentity(op, writer);
  writer.Text(op.inputs);
}

Op ReadOp(ByteReader& reader) {
  Op op{.scope = static_cast<Scope>(
            reader.Below(static_cast<int>(Scope::kAllocator) + 1)),
        .side = static_cast<Side>(reader.Below(2)),
        .kind = static_cast<OpKind>(reader.Below(kOpKinds)),
        .is_eager = reader.Uint() != 0};
  for (std::string* text :
       {&op.device, &op.name, &op.type, &op.source_device, &op.kernel}) {
    *text = reader.Text();
    if (!IsCleanText(*text)) reader.Fail();
  }
  for (auto* sizes : {&op.launch.grid, &op.launch.block}) {
    if (reader.Uint() == 0) continue;
    for (uint32_t& size : sizes->emplace())
      size = reader.Below(uint64_t{1} << 32);
  }
  for (auto* value :
       {&op.launch.registers_per_thread, &op.launch.static_shared_bytes,
        &op.launch.dynamic_shared_bytes}) {
    *value = reader.OptionalInt();
  }
  op.inputs = reader.Text();
  if (!IsCleanText(op.inputs)) reader.Fail();
  return op;
}

uint64_t IdentityHash(const Op& op) {
  ByteWriter identity;
  WriteIdentity(op, identity);
  return HashBytes(identity.view());
}

Op OtherOp(const Op& op) {
  const std::string other(kOtherOps);
  return {.scope = op.scope,
          .side = op.side,
          .kind = op.kind,
          .device = other,
          .name = other,
          .type = other};
}

bool IsOtherOp(const Op& op) {
  return op.name == kOtherOps && op.device == kOtherOps;
}

}  // namespace stepscope
