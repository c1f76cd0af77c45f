#ifndef STEPSCOPE_CORE_VIEWS_OP_TABLE_H_
#define STEPSCOPE_CORE_VIEWS_OP_TABLE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/model/op.h"
#include "core/views/grouping.h"
#include "core/views/name_filter.h"
#include "core/views/paging.h"
#include "core/views/profile.h"
#include "core/views/rows.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// The main table, grouped, sorted and filtered once for any number of pages.
// docs/columns.md explains its figures.
class SortedOpTable {
 public:
  // `profile` must outlive the table.
  explicit SortedOpTable(const Profile& profile) : profile_(profile) {}

  // Call once. `workers` is called only to group by worker. A request that
  // makes no sense is INVALID_ARGUMENT.
  absl::Status Build(const v1::GetOpTableRequest& request,
                     WorkerProfiles workers);

  v1::GetOpTableResponse Render(const Page& page) const;

 private:
  // A row, and its place in the unfiltered table.
  struct Line {
    const Row* row = nullptr;
    Side side = Side::kHost;
    uint32_t rank = 0;
    std::optional<double> cumulative_time;
    std::optional<double> cumulative_memory;
  };

  void AddLines(const std::vector<const Row*>& sorted, Line line,
                const v1::GetOpTableRequest& request, const NameFilter& filter);
  void PrefetchAfter(size_t index) const;

  const Profile& profile_;
  Grouping grouping_;
  std::array<Totals, 2> totals_;  // By Side.
  std::vector<Line> lines_;
  v1::GetOpTableResponse head_;  // What all pages have.
};

// The page that `request` asks for.
absl::StatusOr<v1::GetOpTableResponse> OpTable(
    const v1::GetOpTableRequest& request, const Profile& profile,
    WorkerProfiles workers);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_OP_TABLE_H_
