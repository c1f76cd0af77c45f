#ifndef STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_

#include <cstdint>
#include <vector>

#include "core/import/trace/trace.h"

namespace stepscope {

// By start, with a parent before its children.
inline bool Precedes(const Span& a, const Span& b) {
  return a.start_ps != b.start_ps ? a.start_ps < b.start_ps
                                  : a.duration_ps > b.duration_ps;
}

// Sorts stably by Precedes. Quick if they are in that order already.
void SortSpans(std::vector<Span>& spans);

// Those of `trace`'s spans, sorted.
std::vector<Span> SortedSpans(const Trace& trace,
                              std::vector<uint32_t> indexes);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_SPAN_ORDER_H_
