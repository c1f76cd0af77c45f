// What --notify has to tell, and has told. Replicas share it.
#ifndef STEPSCOPE_SERVICE_TABLES_NOTICES_H_
#define STEPSCOPE_SERVICE_TABLES_NOTICES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

struct Notice {
  int64_t run_id = 0;
  std::string event;    // Tells it from the run's others.
  int64_t time_us = 0;  // When it was first noticed.
  std::string body;
};

absl::StatusOr<std::vector<Notice>> ListNotices(Transaction& transaction,
                                                int64_t run_id);
// Does nothing if the run has that event, or is deleted.
void AddNotice(Transaction& transaction, const Notice& notice);

// The one that has been due longest at `now_us`.
absl::StatusOr<std::optional<Notice>> FindDueNotice(Transaction& transaction,
                                                    int64_t now_us);
// Whether it was still due, and is now not due before `until_us`.
absl::StatusOr<bool> ClaimNotice(Transaction& transaction, const Notice& notice,
                                 int64_t now_us, int64_t until_us);
void PostponeNotice(Transaction& transaction, const Notice& notice,
                    int64_t until_us);
// It is never due again, and loses its body.
void CloseNotice(Transaction& transaction, const Notice& notice);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_NOTICES_H_
