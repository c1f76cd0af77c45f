// The server that the jobs of one folder share: see service/lease.h. Beside the
// store's files, the folder has run.lease and the server's log, run.log.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_FOLDER_SERVER_H_
#define STEPSCOPE_CLIENT_CLI_RUN_FOLDER_SERVER_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/connection.h"
#include "service/store/file_descriptor.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope::cli {

absl::StatusOr<v1::GetServerResponse> DescribeServer(
    const ServerOptions& server);

class FolderServer {
 public:
  // Starts it, unless another job has.
  static absl::StatusOr<FolderServer> Join(const std::string& folder);

  const std::string& address() const { return address_; }

  // Whether that has stopped the server. Otherwise other jobs still use it.
  bool Leave() &&;

 private:
  FolderServer(FileDescriptor lease, std::string address)
      : lease_(std::move(lease)), address_(std::move(address)) {}

  FileDescriptor lease_;
  std::string address_;
};

// Refuses a folder that hosts share though its locks are each host's own. Two
// servers would then ruin the store. `mounts` is as /proc/mounts.
absl::Status CheckLocks(std::string_view folder, std::string_view mounts);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_FOLDER_SERVER_H_
