#include "core/import/trace/span_order.h"

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/base/radix_sort.h"

namespace stepscope {

std::vector<PlacedSpan> InOrder(const Trace& trace, const TraceStep& part) {
  std::vector<PlacedSpan> order;
  order.reserve(part.spans.size() + part.borrowed.size());
  for (const uint32_t i : part.spans) order.push_back({&trace.spans[i], i});
  for (const uint32_t i : part.borrowed)
    order.push_back({&trace.spans[i], i, true});
  absl::int128 first_ps = absl::Int128Max();
  for (const PlacedSpan& placed : order) {
    if (placed.span->start_ps < first_ps) first_ps = placed.span->start_ps;
  }
  for (PlacedSpan& placed : order) {
    placed.offset_ps = static_cast<uint64_t>(
        std::min<absl::int128>(placed.span->start_ps - first_ps, UINT64_MAX));
  }
  std::vector<PlacedSpan> scratch;
  SortNearlySorted(order, scratch,
                   [](const PlacedSpan& span) { return span.offset_ps; });
  for (auto tie = order.begin(); tie != order.end();) {
    tie = std::ranges::adjacent_find(tie, order.end(), {},
                                     &PlacedSpan::offset_ps);
    const auto end = std::find_if(tie, order.end(), [&](const auto& span) {
      return span.offset_ps != tie->offset_ps;
    });
    tie = std::ranges::sort(tie, end, {}, [&](const PlacedSpan& placed) {
      const Span& span = *placed.span;
      return std::tuple(span.start_ps, -span.duration_ps, placed.is_borrowed,
                        placed.index);
    });
  }
  return order;
}

}  // namespace stepscope
