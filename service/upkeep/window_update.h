#ifndef STEPSCOPE_SERVICE_UPKEEP_WINDOW_UPDATE_H_
#define STEPSCOPE_SERVICE_UPKEEP_WINDOW_UPDATE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/record/catalog.h"
#include "core/stats/stats_calculator.h"
#include "service/store/store.h"
#include "service/tables/windows.h"

namespace stepscope {

// Adds steps to stored calculators. Call Add, Read, Merge and Write in turn.
class WindowUpdate {
 public:
  // `added` goes to the window `leaf`, and to the coarser ones that hold it.
  void Add(Window leaf, StatsCalculator&& added);
  void Add(Window leaf, const StatsCalculator& added);

  absl::Status Read(Transaction& transaction, int64_t run_id);
  // Keeps only what is to be written, and returns its size.
  absl::StatusOr<size_t> Merge(const Catalog& catalog);
  void Write(Transaction& transaction, int64_t run_id) const;

 private:
  // Windows with the same contents and the same additions, such as a young
  // run's hour, day and lifetime, are worked out once.
  struct Target {
    std::vector<Window> windows;
    std::vector<const StatsCalculator*> leaves;
    std::string block;
  };

  std::map<Window, StatsCalculator> leaves_;
  std::vector<Target> targets_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_WINDOW_UPDATE_H_
