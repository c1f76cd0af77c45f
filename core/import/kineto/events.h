// What is kept of a Kineto trace while its text is read: a small part of that
// text's size.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_EVENTS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_EVENTS_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "absl/numeric/int128.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"
#include "core/model/collective.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {

// Kineto's ids start at 1.
inline constexpr int64_t kNoId = 0;

struct HostEvent {
  absl::int128 end_ps() const { return start_ps + duration_ps; }

  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  int64_t id = kNoId;  // A call's correlation, or else the external id.
  uint32_t lane = 0;
  uint32_t op = 0;  // Without cost or memory.
  // In Events::costs, for an op with a cost rule and recorded shapes.
  uint32_t cost = kNoIndex;
  StringId input_shapes = 0;
  // Autograd numbers its nodes by thread. This is 1 more, or 0 for none.
  uint32_t sequence = 0;
  // Autograd's id for the thread of the forward op; 0 unless it is a backward.
  uint32_t forward_thread = 0;
  uint32_t collective = kNoIndex;  // In Events::collectives.
  Category category = Category::kOp;
  bool is_unfinished = false;  // A range that was open as the profiler stopped.
};

// A call of a Python function or of a module.
struct Frame {
  enum class Kind : uint8_t {
    kFunction,
    kModule,      // PyTorch's own, named as "Linear_3".
    kModulePath,  // A hook's, named as "transformer/h/0".
  };

  absl::int128 end_ps() const { return start_ps + duration_ps; }

  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  uint32_t lane = 0;
  StringId name = 0;
  uint32_t call = 0;  // In Trace::calls.
  Kind kind = Kind::kFunction;
};

struct DeviceEvent {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  int64_t correlation = kNoId;
  int64_t external_id = kNoId;  // Of the op that launched it.
  uint32_t lane = 0;
  uint32_t op = 0;                 // As a row of its own.
  uint32_t collective = kNoIndex;  // In Events::collectives.
  Category category = Category::kKernel;
};

// An allocation, or with negative bytes a release.
struct MemoryEvent {
  absl::int128 time_ps = 0;
  int64_t bytes = 0;
  std::optional<int64_t> total_bytes;  // A device allocator's, afterwards.
  int64_t address = 0;                 // Of a CPU's block; 0 when unknown.
  uint32_t lane = 0;
  StringId allocator = 0;
};

// Bytes are no larger, so that a sum that is kept within this cannot overflow.
inline constexpr int64_t kMaxBytes = int64_t{1} << 61;

// The profiler's own work, on a thread that it does not name.
struct OverheadEvent {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
};

// Of one process.
struct Events {
  Trace trace;  // Without spans and memory levels.
  std::deque<HostEvent> host;
  std::deque<Frame> frames;
  std::deque<DeviceEvent> device;
  std::deque<MemoryEvent> memory;
  std::deque<OverheadEvent> overhead;
  std::deque<std::optional<Cost>> costs;  // Unset if the shapes are unusable.
  std::deque<Collective> collectives;  // As far as events tell; without times.
};

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_EVENTS_H_
