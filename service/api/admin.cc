#include "service/api/admin.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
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
  ASSIGN_OR_RETURN(const int descriptor, context.store.Backup());
  FileDescriptor file(descriptor);
  struct stat status = {};
  if (fstat(file.get(), &status) != 0)
    return absl::ErrnoToStatus(errno, "cannot read the backup");
  Log(LogLevel::kInfo, "made a backup", {{"bytes", status.st_size}});
  return Backup(std::move(file), status.st_size);
}

absl::StatusOr<v1::BackupResponse> Backup::Next() {
  constexpr size_t kPieceBytes = 1 << 20;
  v1::BackupResponse response;
  response.set_total_bytes(total_bytes_);
  std::string& data = *response.mutable_data();
  data.resize(kPieceBytes);
  const ssize_t size = read(file_.get(), data.data(), data.size());
  if (size <= 0)
    return absl::ErrnoToStatus(size < 0 ? errno : EIO,
                               "cannot read the backup");
  data.resize(size);
  sent_bytes_ += size;
  return response;
}

}  // namespace stepscope
