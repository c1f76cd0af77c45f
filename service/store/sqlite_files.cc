#include "service/store/sqlite_files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "service/store/sqlite_format.h"

namespace stepscope {
namespace {

// The reserve is a tenth of the volume, up to this: room for the longest log,
// and for the largest commit beside it.
constexpr int64_t kLargestReserveBytes = 256 << 20;

struct stat StatusOf(int file) {
  struct stat status = {};
  fstat(file, &status);
  return status;
}

int64_t AllocatedBytes(const struct stat& status) {
  return std::min<int64_t>(status.st_size, status.st_blocks * 512);
}

absl::Status Lost(std::string_view path, std::string_view how) {
  return absl::UnavailableError(absl::StrCat(
      "the store's file ", std::filesystem::path(path).filename().string(),
      " was ", how,
      " while the server ran; put it back, or restart the server to begin with "
      "whatever is there now"));
}

absl::Status CheckSameFile(int file, const std::string& path) {
  struct stat named = {};
  if (stat(path.c_str(), &named) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return Lost(path, "removed");
    return absl::UnavailableError(
        absl::StrCat("the store's folder is out of reach: ",
                     std::generic_category().message(errno)));
  }
  const struct stat held = StatusOf(file);
  return named.st_dev == held.st_dev && named.st_ino == held.st_ino
             ? absl::OkStatus()
             : Lost(path, "replaced");
}

}  // namespace

std::string LogPath(const std::string& database_path) {
  std::error_code error;
  const std::string real = std::filesystem::canonical(database_path, error);
  return (error ? database_path : real) + "-wal";
}

SqliteFiles::SqliteFiles(const std::string& database_path,
                         int64_t commit_number)
    : database_path_(database_path),
      log_path_(LogPath(database_path)),
      database_(open(database_path_.c_str(), O_RDWR | O_CLOEXEC)),
      log_(open(log_path_.c_str(), O_RDONLY | O_CLOEXEC)),
      newest_commit_(commit_number) {}

absl::StatusOr<std::unique_ptr<SqliteFiles>> SqliteFiles::Open(
    const std::string& database_path, int64_t commit_number) {
  auto files = absl::WrapUnique(new SqliteFiles(database_path, commit_number));
  if (!files->database_.valid() || !files->log_.valid())
    return absl::ErrnoToStatus(errno, "cannot open the database and its log");
  ASSIGN_OR_RETURN(const DatabaseHeader header, ReadHeader(files->database()));
  files->page_bytes_ = header.page_bytes;
  files->copied_commit_ = header.commit_number;
  return files;
}

absl::Status SqliteFiles::CheckInPlace() const {
  RETURN_IF_ERROR(CheckSameFile(database(), database_path_));
  RETURN_IF_ERROR(CheckSameFile(log(), log_path_));
  return CheckContent();
}

absl::Status SqliteFiles::CheckContent() const {
  // In this order, since all three may advance meanwhile.
  const int64_t oldest = copied_commit_;
  ASSIGN_OR_RETURN(const DatabaseHeader header, ReadHeader(database()));
  const int64_t newest = newest_commit_;
  const bool ours = header.ours && !header.never_logged &&
                    CommitsBetween(oldest, header.commit_number) <=
                        CommitsBetween(oldest, newest);
  return ours ? absl::OkStatus() : Lost(database_path_, "overwritten");
}

void SqliteFiles::NoteCheckpoint() {
  const absl::StatusOr<DatabaseHeader> header = ReadHeader(database());
  if (header.ok() && CheckContent().ok())
    copied_commit_ = header->commit_number;
}

VolumeSpace SqliteFiles::Measure(DatabaseBytes needed) const {
  const struct stat file = StatusOf(database());
  const int64_t log_bytes = StatusOf(log()).st_size;
  VolumeSpace space = {.store_bytes = AllocatedBytes(file) + log_bytes,
                       .log_bytes = log_bytes,
                       .reserve_bytes = kLargestReserveBytes,
                       .room_bytes = INT64_MAX};
  if (struct statvfs volume = {};
      fstatvfs(database(), &volume) == 0 && volume.f_blocks > 0) {
    space.reserve_bytes = std::min<int64_t>(
        kLargestReserveBytes, volume.f_blocks * volume.f_frsize / 10);
    space.free_bytes = static_cast<int64_t>(volume.f_bavail * volume.f_frsize);
    const int64_t reusable_bytes = std::clamp<int64_t>(
        AllocatedBytes(file) - needed.used(), 0, needed.unused);
    const int64_t growth_bytes = needed.total - file.st_size;
    // A log that is longer than usual is held by a reader, and cannot be
    // reused.
    space.room_bytes = *space.free_bytes + reusable_bytes -
                       std::max<int64_t>(growth_bytes, 0) +
                       std::min(log_bytes, space.reserve_bytes / 2);
  }
  // A limit on the size of a file is as good as the end of the volume.
  if (rlimit limit = {};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const auto limit_bytes = static_cast<int64_t>(limit.rlim_cur);
    space.reserve_bytes = std::min(space.reserve_bytes, limit_bytes / 10);
    space.room_bytes = std::min(space.room_bytes, limit_bytes - needed.used());
  }
  return space;
}

absl::Status SqliteFiles::PunchOutUnusedPages() const {
  ASSIGN_OR_RETURN(
      const std::vector<bool> unused,
      FindUnusedPages(database(), StatusOf(database()).st_size / page_bytes_));
  for (auto end = unused.begin(); end != unused.end();) {
    const auto first = std::find(end, unused.end(), true);
    end = std::find(first, unused.end(), false);
    if (first != end &&
        fallocate(database(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (first - unused.begin() - 1) * page_bytes_,
                  (end - first) * page_bytes_) != 0) {
      // The pages are still reused.
      if (errno == EOPNOTSUPP) break;
      return absl::ErrnoToStatus(errno, "cannot free the store's unused pages");
    }
  }
  return absl::OkStatus();
}

}  // namespace stepscope
