// The order of ListSteps, and its page token.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_BOOKMARK_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_BOOKMARK_H_

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/query/selection.h"

namespace stepscope {

// Where a trace or a timing stands in the list. No two have the same place, and
// a fold does not change it.
template <typename Name>
struct StepPlace {
  friend auto operator<=>(const StepPlace&, const StepPlace&) = default;

  template <typename Other>
  StepPlace<Other> As() const {
    return {time_us,     Other(run), Other(worker), number,
            duration_ps, serial,     index};
  }

  int64_t time_us = 0;
  Name run;
  Name worker;
  std::optional<int64_t> number;
  int64_t duration_ps = 0;
  int64_t serial = 0;
  int64_t index = 0;
};

// How far a listing has come, and which steps there were when it began. It
// lists only those: a later one could belong on a page that is past, or move a
// row there by joining it.
struct StepBookmark {
  // For a first page.
  static StepBookmark Start(std::span<const SelectedRun> runs);
  // A bad token is INVALID_ARGUMENT.
  static absl::StatusOr<StepBookmark> Parse(std::string_view token);
  // Needs `last`.
  std::string Token() const;
  friend bool operator==(const StepBookmark&, const StepBookmark&) = default;

  // A run's records from this serial on are left out.
  int64_t EndSerialOf(int64_t run_id) const;

  std::optional<StepPlace<std::string>> last;  // Of the rows given so far.
  // These two are as of the first page. A token has room only for the runs that
  // were pushed to last.
  int64_t newest_run_id = 0;
  std::map<int64_t, int64_t> next_serials;  // By run id.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_BOOKMARK_H_
