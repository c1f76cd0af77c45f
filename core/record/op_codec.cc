#include "core/record/op_codec.h"

#include <cstdint>
#include <string>

#include "core/base/bytes.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "core/record/catalog.h"

namespace stepscope {

void WriteOp(const Op& op, ByteWriter& writer) {
  writer.Uint(static_cast<uint64_t>(op.shown_in));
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
  writer.Text(op.inputs);
}

Op ReadOp(ByteReader& reader) {
  Op op{.shown_in = static_cast<ShownIn>(
            reader.Below(static_cast<int>(ShownIn::kTimeline) + 1)),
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

Op OtherOp(const Op& op) {
  const std::string other(kOtherOps);
  return {.shown_in = op.shown_in,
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
