#include "core/import/trace/span_order.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/base/radix_sort.h"

namespace stepscope {

void SortSpans(std::vector<Span>& spans) {
  if (std::ranges::is_sorted(spans, Precedes)) return;
  struct Key {
    uint64_t offset_ps = 0;  // From the first start, as far as it fits.
    const Span* span = nullptr;
  };
  const absl::int128 first_ps =
      std::ranges::min_element(spans, {}, &Span::start_ps)->start_ps;
  std::vector<Key> keys;
  keys.reserve(spans.size());
  for (const Span& span : spans) {
    const absl::int128 offset_ps =
        std::min<absl::int128>(span.start_ps - first_ps, UINT64_MAX);
    keys.push_back({static_cast<uint64_t>(offset_ps), &span});
  }
  std::vector<Key> scratch;
  SortNearlySorted(keys, scratch, [](Key key) { return key.offset_ps; });
  for (auto tie = keys.begin(); tie != keys.end();) {
    tie = std::ranges::adjacent_find(tie, keys.end(), {}, &Key::offset_ps);
    const auto end = std::find_if(tie, keys.end(), [&](Key key) {
      return key.offset_ps != tie->offset_ps;
    });
    tie = std::ranges::sort(tie, end, [](Key a, Key b) {
      return Precedes(*a.span, *b.span) ||
             (!Precedes(*b.span, *a.span) && a.span < b.span);
    });
  }
  std::vector<Span> sorted;
  sorted.reserve(spans.size());
  for (const Key key : keys) sorted.push_back(*key.span);
  spans = std::move(sorted);
}

std::vector<Span> SortedSpans(const Trace& trace,
                              std::vector<uint32_t> indexes) {
  // Of two that are equal in time, the first in the trace is the parent.
  if (!std::ranges::is_sorted(indexes)) std::ranges::stable_sort(indexes);
  std::vector<Span> spans;
  spans.reserve(indexes.size());
  for (const uint32_t i : indexes) spans.push_back(trace.spans[i]);
  SortSpans(spans);
  return spans;
}

}  // namespace stepscope
