#ifndef STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_

#include <cstdint>
#include <vector>

#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"

namespace stepscope {

struct PlacedSpan {
  const Span* span = nullptr;
  uint32_t index = 0;
  bool is_borrowed = false;
  uint64_t offset_ps = 0;  // From the step's first start, as far as it fits.
};

// By start, with a parent before its children. Quick if they are so already.
std::vector<PlacedSpan> InOrder(const Trace& trace, const TraceStep& part);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_
