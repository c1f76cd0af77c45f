#ifndef STEPSCOPE_SERVICE_UPKEEP_KEPT_TRACE_UPDATE_H_
#define STEPSCOPE_SERVICE_UPKEEP_KEPT_TRACE_UPDATE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/record/catalog.h"
#include "service/store/store.h"
#include "service/tables/kept_traces.h"
#include "service/tables/records.h"

namespace stepscope {

// Chooses anew which traces of one worker are kept, as more are folded. Call
// Add, Read, Merge and Write in turn.
class KeptTraceUpdate {
 public:
  // `record` is a traced step. Both must stay where they are until Merge.
  void Add(const Record& record, std::string_view events);

  absl::Status Read(Transaction& transaction, int64_t run_id);
  // Keeps only what is to be written, and returns its size.
  absl::StatusOr<size_t> Merge(const Catalog& catalog);
  void Write(Transaction& transaction, int64_t run_id) const;

 private:
  struct Trace {
    KeptTrace kept;
    // These two are of a new one, whose `op_times` are made only if chosen.
    const Record* record = nullptr;
    std::string_view events;
  };

  int64_t worker_id_ = 0;
  std::map<int64_t, std::vector<Trace>> days_;
  std::vector<std::vector<KeptTrace>> chosen_;  // By day.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_KEPT_TRACE_UPDATE_H_
