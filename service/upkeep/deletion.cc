#include "service/upkeep/deletion.h"

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/tables/streams.h"

namespace stepscope {

bool IsIdleSince(const RunRow& run, int64_t time_us) {
  return run.activity.last_time_us < time_us &&
         run.activity.last_push_us < time_us;
}

absl::StatusOr<std::optional<RunRow>> RemoveRun(Context& context,
                                                std::string_view model,
                                                std::string_view run,
                                                int64_t idle_since_us) {
  std::optional<RunRow> row;
  RETURN_IF_ERROR(context.store.Write([&](Transaction& transaction) {
    transaction.Lock(RunLock(model, run));
    ASSIGN_OR_RETURN(row,
                     FindRun(transaction, model, run,
                             idle_since_us == INT64_MAX ? IfDamaged::kAsEmpty
                                                        : IfDamaged::kFail));
    if (row && !IsIdleSince(*row, idle_since_us)) row.reset();
    if (!row) return absl::OkStatus();
    DeleteRun(transaction, row->id);
    ForgetContent(transaction, model, run);
    return absl::OkStatus();
  }));
  if (row) {
    context.registry.Forget(model, run, row->id);
    Log(LogLevel::kInfo, "deleted a run",
        {{"model", model},
         {"run", run},
         {"run_id", row->id},
         {"steps", row->activity.traced_steps}});
  }
  return row;
}

}  // namespace stepscope
