#include "service/api/admin.h"

#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/query/selection.h"
#include "service/tables/runs.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

// Deletes one run of `model`, or all if `run` is empty.
absl::StatusOr<v1::DeleteModelResponse> Delete(Context& context,
                                               const std::string& model,
                                               const std::string& run) {
  v1::Selector selector;
  selector.set_model(model);
  selector.set_run(run);
  std::vector<std::string> names;
  RETURN_IF_ERROR(context.store.Read([&](Transaction& transaction) {
    // By name alone, so that a damaged run can be deleted.
    ASSIGN_OR_RETURN(names, ListRunNames(transaction, model));
    if (!run.empty())
      std::erase_if(names,
                    [&](const std::string& name) { return name != run; });
    if (!names.empty()) return absl::OkStatus();
    // For its NOT_FOUND, which names the nearest.
    return Select(context, transaction, selector, ReadWorkers::kIfFiltered)
        .status();
  }));
  v1::DeleteModelResponse response;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const std::optional<RunRow> row,
                     RemoveRun(context, model, name));
    if (!row) continue;
    response.set_runs(response.runs() + 1);
    response.set_steps(response.steps() + row->activity.traced_steps);
  }
  return response;
}

}  // namespace

absl::StatusOr<v1::DeleteRunResponse> HandleDeleteRun(
    Context& context, const v1::DeleteRunRequest& request) {
  if (request.model().empty() || request.run().empty()) {
    return absl::InvalidArgumentError("model and run are required");
  }
  ASSIGN_OR_RETURN(const v1::DeleteModelResponse deleted,
                   Delete(context, request.model(), request.run()));
  v1::DeleteRunResponse response;
  response.set_steps(deleted.steps());
  return response;
}

absl::StatusOr<v1::DeleteModelResponse> HandleDeleteModel(
    Context& context, const v1::DeleteModelRequest& request) {
  if (request.model().empty())
    return absl::InvalidArgumentError("model is required");
  return Delete(context, request.model(), "");
}

absl::StatusOr<Backup> Backup::Start(Context& context) {
  ASSIGN_OR_RETURN(std::unique_ptr<StoreBackup> pieces,
                   context.store.StartBackup());
  Log(LogLevel::kInfo, "made a backup", {{"bytes", pieces->total_bytes()}});
  return Backup(std::move(pieces));
}

absl::StatusOr<v1::BackupResponse> Backup::Next() {
  v1::BackupResponse response;
  response.set_total_bytes(pieces_->total_bytes());
  ASSIGN_OR_RETURN(*response.mutable_data(), pieces_->NextPiece());
  sent_bytes_ += std::ssize(response.data());
  return response;
}

}  // namespace stepscope
