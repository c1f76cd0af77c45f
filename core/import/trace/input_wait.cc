#include "core/import/trace/input_wait.h"

#include <algorithm>
#include <cstdint>

#include "absl/numeric/int128.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"

namespace stepscope {

void AddInputWait(int64_t wait_ps, Trace& trace) {
  if (wait_ps <= 0 || trace.spans.empty()) return;
  trace.SortMarkers();
  absl::int128 start_ps = 0;
  if (trace.markers.empty()) {
    start_ps =
        std::ranges::min(trace.spans, {}, &Span::start_ps).start_ps - wait_ps;
  } else {
    start_ps = trace.markers.front().start_ps -= wait_ps;
  }
  const StringId name = trace.strings.Intern("InputWait");
  trace.spans.push_back(
      {.start_ps = start_ps,
       .duration_ps = wait_ps,
       .lane = static_cast<uint32_t>(trace.lanes.size()),
       .op = trace.ops.Intern(
           {.name = name, .type = name, .kind = OpKind::kInput})});
  trace.lanes.push_back({.device = trace.strings.Intern("/device:CPU:0"),
                         .name = trace.strings.Intern("input")});
}

}  // namespace stepscope
