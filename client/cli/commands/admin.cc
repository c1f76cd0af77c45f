#include "client/cli/commands/admin.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands/store_files.h"
#include "client/cli/render/text.h"
#include "client/cli/render/units.h"
#include "core/base/status_macros.h"
#include "stepscope/v1/admin.pb.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;

template <typename... Parts>
Output Line(const Parts&... parts) {
  return {.text = Printable(absl::StrCat(parts...)) + '\n'};
}

absl::Status CannotWrite(const std::string& path) {
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
}

// Writes the backup to `file`, durably, and returns its size.
absl::StatusOr<uint64_t> Download(Connection& server, int file,
                                  const std::string& path) {
  ProgressLine progress;
  v1::BackupResponse piece;
  uint64_t received_bytes = 0;
  uint64_t total_bytes = 0;
  const auto write_piece = [&] {
    for (std::string_view data = piece.data(); !data.empty();) {
      const ssize_t written = write(file, data.data(), data.size());
      if (written < 0) return CannotWrite(path);
      data.remove_prefix(written);
    }
    received_bytes += piece.data().size();
    if (piece.total_bytes() > 0) total_bytes = piece.total_bytes();
    progress.Show(absl::StrCat(
        "Received ", FormatBytes(static_cast<double>(received_bytes)), " of ",
        FormatBytes(static_cast<double>(total_bytes))));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(server.Stream("AdminService/Backup", v1::BackupRequest(),
                                piece, write_piece));
  if (received_bytes != total_bytes || total_bytes == 0) {
    return absl::DataLossError(absl::StrCat("the backup ended after ",
                                            received_bytes, " of ", total_bytes,
                                            " bytes, and was not kept"));
  }
  if (fsync(file) != 0) return CannotWrite(path);
  return total_bytes;
}

// Makes a new name durable, where the file system can.
void SyncFolderOf(const fs::path& path) {
  const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  if (const int folder = open(parent.c_str(), O_RDONLY); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

// Renames a file, and returns the new name.
absl::StatusOr<std::string> SetAside(const std::string& path) {
  std::string kept = path + ".before-damage";
  std::error_code error;
  for (int number = 2; fs::exists(kept, error); ++number)
    kept = absl::StrCat(path, ".before-damage-", number);
  if (std::rename(path.c_str(), kept.c_str()) != 0) return CannotWrite(kept);
  return kept;
}

}  // namespace

absl::StatusOr<Output> Delete(Connection& server,
                              const DeleteOptions& options) {
  const std::string target =
      options.run.empty()
          ? absl::StrCat("model ", options.model)
          : absl::StrCat("run ", options.run, " of model ", options.model);
  if (!options.yes && !Confirm(absl::StrCat("Delete ", target, " for good?"))) {
    return absl::CancelledError("nothing was deleted");
  }
  if (options.run.empty()) {
    v1::DeleteModelRequest request;
    request.set_model(options.model);
    v1::DeleteModelResponse reply;
    RETURN_IF_ERROR(server.Call("AdminService/DeleteModel", request, reply));
    return Line("Deleted ", target, ": ", CountOf(reply.runs(), "run"), ", ",
                CountOf(reply.steps(), "step"), ".");
  }
  v1::DeleteRunRequest request;
  request.set_model(options.model);
  request.set_run(options.run);
  v1::DeleteRunResponse reply;
  RETURN_IF_ERROR(server.Call("AdminService/DeleteRun", request, reply));
  return Line("Deleted ", target, ": ", CountOf(reply.steps(), "step"), ".");
}

absl::StatusOr<Output> Backup(Connection& server, const std::string& path) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot write ", path, ": it is not a regular file"));
  }
  if (IsPartOfAStore(path)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot write ", path,
        ": it is one of a store's own files; give the backup another name or "
        "folder"));
  }
  std::string partial = path + ".partial-XXXXXX";
  const int file = mkstemp(partial.data());
  if (file < 0) return CannotWrite(path);
  const absl::Cleanup closer = [file] { close(file); };
  absl::Cleanup remover = [&partial] { unlink(partial.c_str()); };

  ASSIGN_OR_RETURN(const uint64_t bytes, Download(server, file, path));
  Output output = Line("Wrote ", FormatBytes(static_cast<double>(bytes)),
                       " to ", path, ".");
  const std::vector<std::string> losses = ReadLeftOut(partial);
  for (const std::string& loss : losses)
    output.remarks += Line("The backup lacks ", loss, ": it is damaged.").text;
  // The former backup may be the last that has them.
  if (!losses.empty() && fs::exists(path, error) &&
      ReadLeftOut(path) != losses) {
    ASSIGN_OR_RETURN(const std::string kept, SetAside(path));
    output.remarks += Line("The former backup is now ", kept, ".").text;
  }
  if (std::rename(partial.c_str(), path.c_str()) != 0) return CannotWrite(path);
  std::move(remover).Cancel();
  SyncFolderOf(path);
  return output;
}

}  // namespace stepscope::cli
