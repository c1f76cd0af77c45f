#ifndef STEPSCOPE_CORE_RECORD_PACKING_ROOM_H_
#define STEPSCOPE_CORE_RECORD_PACKING_ROOM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/packed_step.h"

namespace stepscope {

// What packing one request may cost, in bytes of memory or their worth of work.
//
// An op of a few bytes on the wire takes hundreds here. And a profile may hold
// a name or a list once that any number of its events use, so the size of a
// request bounds neither. Nothing is taken for an event that a packer knows.
class PackingRoom {
 public:
  // What an event takes while its step is packed.
  static constexpr size_t kEventBytes = 256;
  // Work on a list up to this long is part of any event's.
  static constexpr size_t kShortList = 32;

  explicit PackingRoom(size_t bytes = SIZE_MAX) : bytes_(bytes) {}

  bool spent() const { return taken_bytes_ > bytes_; }
  // The part that outlasts the steps: what the packer has learned.
  size_t kept_bytes() const { return kept_bytes_; }

  // Steps are packed one at a time, so only the largest counts.
  void HoldStep(const Step& step);

  // Each is for one more entry in a packer's memory, with its index.
  void KeepOp(const Op& op, size_t inputs);
  void KeepSite(const Site& site);
  void KeepEvent();
  void KeepIndexEntry();

  // Each is for work that is done once more.
  void ReadText(size_t bytes);
  void ReadNames(const Op& op);
  void ReadList(size_t size) { TakeForList(size, sizeof(int64_t)); }
  void ReadOutputs(const Step& step, const Event& event);
  void ReadInput(size_t position);  // Among its op's, from 0.

 private:
  void Keep(size_t bytes) {
    kept_bytes_ += bytes;
    taken_bytes_ += bytes;
  }
  void TakeForList(size_t size, size_t item_bytes) {
    taken_bytes_ += (std::max(size, kShortList) - kShortList) * item_bytes;
  }

  size_t bytes_;
  size_t taken_bytes_ = 0;
  size_t kept_bytes_ = 0;
  size_t step_bytes_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_PACKING_ROOM_H_
