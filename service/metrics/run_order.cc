#include "service/metrics/run_order.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace stepscope {
namespace {

// A run keeps its claim by persistence through a pause of this long, or of as
// long as it has lasted.
constexpr absl::Duration kLongestPause = absl::Minutes(2);

// The first of each order, then the second of each, and so on, without repeats.
// The first order has all runs.
std::vector<size_t> TakeTurns(
    std::initializer_list<const std::vector<size_t>*> orders) {
  const size_t runs = (*orders.begin())->size();
  std::vector<size_t> merged;
  std::vector<bool> taken(runs);
  for (size_t place = 0; place < runs; ++place) {
    for (const std::vector<size_t>* order : orders) {
      if (place >= order->size() || taken[(*order)[place]]) continue;
      taken[(*order)[place]] = true;
      merged.push_back((*order)[place]);
    }
  }
  return merged;
}

}  // namespace

std::vector<size_t> OrderRuns(std::span<const RunClaim> runs) {
  std::vector<size_t> by_push(runs.size());
  std::iota(by_push.begin(), by_push.end(), 0);
  std::ranges::stable_sort(by_push, {},
                           [&](size_t run) { return runs[run].silence; });

  std::vector<size_t> by_persistence = by_push;
  std::erase_if(by_persistence, [&](size_t run) {
    return runs[run].silence > std::max(kLongestPause, runs[run].persistence);
  });
  std::ranges::sort(by_persistence, {}, [&](size_t run) {
    return std::pair(-runs[run].persistence, runs[run].id);
  });

  // Each model's runs, too, come from both of those orders.
  std::vector<size_t> by_model = TakeTurns({&by_push, &by_persistence});
  std::vector<size_t> round_of(runs.size());
  absl::flat_hash_map<std::string_view, size_t> rounds;
  for (const size_t run : by_model) round_of[run] = rounds[runs[run].model]++;
  std::ranges::stable_sort(by_model, {},
                           [&](size_t run) { return round_of[run]; });
  return TakeTurns({&by_push, &by_model, &by_persistence});
}

}  // namespace stepscope
