#include "service/query/step_bookmark.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "core/base/bytes.h"
#include "service/tables/calendar.h"

namespace stepscope {

StepBookmark StepBookmark::Start(std::span<const SelectedRun> runs) {
  // A token must fit in a URL.
  constexpr size_t kMostRuns = 256;
  StepBookmark bookmark;
  std::vector<const RunRow*> rows;
  rows.reserve(runs.size());
  for (const SelectedRun& run : runs) {
    bookmark.newest_run_id = std::max(bookmark.newest_run_id, run.row.id);
    rows.push_back(&run.row);
  }
  std::ranges::sort(rows, std::greater(), [](const RunRow* row) {
    return row->activity.last_push_us;
  });
  rows.resize(std::min(rows.size(), kMostRuns));
  for (const RunRow* row : rows)
    bookmark.next_serials[row->id] = row->next_serial;
  return bookmark;
}

absl::StatusOr<StepBookmark> StepBookmark::Parse(std::string_view token) {
  std::string block;
  if (!absl::WebSafeBase64Unescape(token, &block)) block.clear();
  ByteReader reader(block);
  StepBookmark bookmark;
  bookmark.last = StepPlace<std::string>{reader.Int(),
                                         std::string(reader.Text()),
                                         std::string(reader.Text()),
                                         reader.OptionalInt(),
                                         reader.Int(),
                                         reader.Int(),
                                         reader.Int()};
  bookmark.newest_run_id = reader.Int();
  while (!reader.AtEnd()) {
    const int64_t run_id = reader.Int();
    bookmark.next_serials[run_id] = reader.Int();
  }
  if (!reader.ok() || !Range().Contains(bookmark.last->time_us)) {
    return absl::InvalidArgumentError(
        "page_token is not one that ListSteps gave");
  }
  return bookmark;
}

std::string StepBookmark::Token() const {
  ByteWriter writer;
  writer.Int(last->time_us);
  writer.Text(last->run);
  writer.Text(last->worker);
  writer.OptionalInt(last->number);
  writer.Int(last->duration_ps);
  writer.Int(last->serial);
  writer.Int(last->index);
  writer.Int(newest_run_id);
  for (const auto& [run_id, serial] : next_serials) {
    writer.Int(run_id);
    writer.Int(serial);
  }
  return absl::WebSafeBase64Escape(writer.Finish());
}

int64_t StepBookmark::EndSerialOf(int64_t run_id) const {
  if (run_id > newest_run_id) return 0;
  const auto next = next_serials.find(run_id);
  return next == next_serials.end() ? INT64_MAX : next->second;
}

}  // namespace stepscope
