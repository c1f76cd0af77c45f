#include "core/record/packing_room.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/event_shapes.h"
#include "core/record/packed_step.h"

namespace stepscope {
namespace {

// An entry's share of a hash table, which is about half full.
constexpr size_t kIndexBytes = 32;
// What a packer knows of an op or an event, in a vector that has room to grow.
constexpr size_t kKnownBytes = 80;
// A lane, with its device's occupancy.
constexpr size_t kLaneBytes = 384;
constexpr size_t kShortTextBytes = 512;

size_t NameBytes(const Op& op) {
  return op.device.size() + op.name.size() + op.type.size() +
         op.source_device.size() + op.kernel.size();
}

}  // namespace

void PackingRoom::HoldStep(const Step& step) {
  const size_t bytes =
      step.events.size() * kEventBytes + step.lanes.size() * kLaneBytes +
      step.outputs.size() * sizeof(Output) + step.dims.size() * sizeof(int64_t);
  if (bytes <= step_bytes_) return;
  taken_bytes_ += bytes - step_bytes_;
  step_bytes_ = bytes;
}

void PackingRoom::KeepOp(const Op& op, size_t inputs) {
  const size_t text_bytes = NameBytes(op) + op.inputs.size();
  Keep(sizeof(Op) + kKnownBytes + 2 * kIndexBytes + text_bytes +
       inputs * kKnownBytes);
  taken_bytes_ += text_bytes;  // The catalog's copy.
}

void PackingRoom::KeepSite(const Site& site) {
  size_t bytes = sizeof(Site) + kIndexBytes;
  for (const Shape& shape : site.outputs)
    bytes += sizeof(Shape) + (shape.dims.size() + 1) * sizeof(int64_t);
  Keep(bytes);
}

void PackingRoom::KeepEvent() { Keep(kKnownBytes + kIndexBytes); }

void PackingRoom::KeepIndexEntry() { Keep(kIndexBytes); }

void PackingRoom::ReadText(size_t bytes) {
  taken_bytes_ += std::max(bytes, kShortTextBytes) - kShortTextBytes;
}

void PackingRoom::ReadNames(const Op& op) { ReadText(NameBytes(op)); }

void PackingRoom::ReadOutputs(const Step& step, const Event& event) {
  size_t dims = 0;
  for (const Output& output : step.OutputsOf(event)) dims += output.rank;
  TakeForList(event.output_count, sizeof(Shape));
  ReadList(dims);
}

void PackingRoom::ReadInput(size_t position) {
  if (position >= kShortList)
    taken_bytes_ += sizeof(Shape) + kMaxInputRank * sizeof(int64_t);
}

}  // namespace stepscope
