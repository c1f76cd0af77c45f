#ifndef STEPSCOPE_CORE_ANALYSIS_SPREAD_H_
#define STEPSCOPE_CORE_ANALYSIS_SPREAD_H_

#include <algorithm>
#include <cstddef>
#include <vector>

namespace stepscope {

// At most `most` of `all`: the middle ones of equal parts.
template <typename T>
std::vector<T> Spread(const std::vector<T>& all, size_t most) {
  std::vector<T> few(std::min(all.size(), most));
  for (size_t i = 0; i < few.size(); ++i)
    few[i] = all[(2 * i + 1) * all.size() / (2 * few.size())];
  return few;
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SPREAD_H_
