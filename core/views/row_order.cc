#include "core/views/row_order.h"

#include <algorithm>
#include <limits>
#include <span>
#include <tuple>
#include <vector>

namespace stepscope {
namespace {

constexpr double kIdleWithoutKey = std::numeric_limits<double>::infinity();
constexpr double kWithoutKey = std::numeric_limits<double>::max();

// The least comes first. Orders that go by no number give 0.
double SortKey(const Row& row, v1::SortBy sort_by) {
  const double unknown = row.idle() ? kIdleWithoutKey : kWithoutKey;
  switch (sort_by) {
    case v1::SORT_BY_TOTAL_TIME:
      return -static_cast<double>(row.total_ps);
    case v1::SORT_BY_AVG_TIME:
      return row.idle() ? unknown : -row.mean_ps();
    case v1::SORT_BY_P99:
      return row.has_spread() ? -row.percentiles().p99 : unknown;
    case v1::SORT_BY_OCCURRENCES:
      return -static_cast<double>(row.occurrences);
    case v1::SORT_BY_MEMORY:
      return row.has_memory ? -static_cast<double>(row.allocated_bytes)
                            : unknown;
    case v1::SORT_BY_NAME:
    case v1::SORT_BY_TYPE:
      return 0;
    case v1::SORT_BY_RUN_ORDER:
      return row.first_seen.step == Sighting::kNever ? unknown : 0;
    case v1::SORT_BY_GRAPH_ORDER:
      return row.graph_position ? static_cast<double>(*row.graph_position)
                                : unknown;
    default:
      return -static_cast<double>(row.self_ps);
  }
}

}  // namespace

std::vector<const Row*> SortRows(std::span<const Row> rows, v1::SortBy sort_by,
                                 const StatsCalculator& stats) {
  struct Keyed {
    double key;
    const Row* row;
  };
  std::vector<Keyed> keyed;
  keyed.reserve(rows.size());
  for (const Row& row : rows) keyed.push_back({SortKey(row, sort_by), &row});

  std::ranges::sort(keyed, [&](const Keyed& left, const Keyed& right) {
    if (left.key != right.key) return left.key < right.key;
    const Row& a = *left.row;
    const Row& b = *right.row;
    if (sort_by == v1::SORT_BY_RUN_ORDER && left.key == 0) {
      // Parts of one op share its first sighting.
      if (stats.Before(a.first_seen, b.first_seen)) return true;
      if (stats.Before(b.first_seen, a.first_seen)) return false;
    }
    if (sort_by == v1::SORT_BY_TYPE && a.type != b.type) return a.type < b.type;
    return std::tie(a.name, a.type) < std::tie(b.name, b.type);
  });

  std::vector<const Row*> sorted;
  sorted.reserve(keyed.size());
  for (const Keyed& entry : keyed) sorted.push_back(entry.row);
  return sorted;
}

}  // namespace stepscope
