#ifndef STEPSCOPE_SERVICE_API_ADMIN_H_
#define STEPSCOPE_SERVICE_API_ADMIN_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "stepscope/v1/admin.pb.h"

namespace stepscope {

absl::StatusOr<v1::DeleteRunResponse> HandleDeleteRun(
    Context& context, const v1::DeleteRunRequest& request);
absl::StatusOr<v1::DeleteModelResponse> HandleDeleteModel(
    Context& context, const v1::DeleteModelRequest& request);

// A copy of the store, in pieces.
class Backup {
 public:
  // Makes the copy, which takes time for the store's size.
  static absl::StatusOr<Backup> Start(Context& context);

  bool done() const { return sent_bytes_ == pieces_->total_bytes(); }
  absl::StatusOr<v1::BackupResponse> Next();

 private:
  explicit Backup(std::unique_ptr<StoreBackup> pieces)
      : pieces_(std::move(pieces)) {}

  std::unique_ptr<StoreBackup> pieces_;
  int64_t sent_bytes_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_ADMIN_H_
