// Time in Python functions and in modules, outside any op.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_FRAMES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_FRAMES_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"

namespace stepscope::kineto {

// Gathers a process's frames. They can far outnumber its ops, so past a limit
// it keeps the longest, and the time of the others stays with their callers.
class FrameReader {
 public:
  explicit FrameReader(size_t max_frames) : max_frames_(max_frames) {}

  // `frame` has its times and lane.
  void Add(std::string_view name, Frame frame, Events& events);

 private:
  void DropShorterHalf(Events& events);

  size_t max_frames_;
  int64_t least_ps_ = 0;
};

// Sorts the frames as the tree is. PyTorch's own modules give way to a hook's.
void SortFrames(Events& events);

// Gives each step its part of the frames that the step's own thread ran.
void AddFrameSpans(const CallTree& tree, Events& events);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_FRAMES_H_
