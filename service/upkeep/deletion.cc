#include "service/upkeep/deletion.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/tables/streams.h"

namespace stepscope {
namespace {

// A damaged row counts as an empty run's, if `even_damaged`.
absl::StatusOr<std::optional<RunRow>> FindDeletable(Transaction& transaction,
                                                    std::string_view model,
                                                    std::string_view run,
                                                    bool even_damaged) {
  absl::StatusOr<std::optional<RunRow>> row = FindRun(transaction, model, run);
  if (!even_damaged || !absl::IsDataLoss(row.status())) return row;
  ASSIGN_OR_RETURN(const std::optional<int64_t> id,
                   FindRunId(transaction, model, run));
  if (!id) return std::nullopt;
  return RunRow{
      .id = *id, .model = std::string(model), .name = std::string(run)};
}

}  // namespace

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
    ASSIGN_OR_RETURN(row, FindDeletable(transaction, model, run,
                                        idle_since_us == INT64_MAX));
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
