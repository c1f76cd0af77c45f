#include "service/store/sqlite_backup.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/store/file_descriptor.h"
#include "service/store/sqlite_copy.h"
#include "service/store/sqlite_folder.h"
#include "service/store/sqlite_format.h"

namespace stepscope {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;

class FileBackup final : public StoreBackup {
 public:
  FileBackup(FileDescriptor file, int64_t total_bytes)
      : file_(std::move(file)), total_bytes_(total_bytes) {}

  int64_t total_bytes() const override { return total_bytes_; }

  absl::StatusOr<std::string> NextPiece() override {
    std::string piece(std::min(kPieceBytes, total_bytes_ - offset_), '\0');
    RETURN_IF_ERROR(ReadAt(file_.get(), offset_, piece));
    offset_ += std::ssize(piece);
    return piece;
  }

 private:
  const FileDescriptor file_;
  const int64_t total_bytes_;
  int64_t offset_ = 0;
};

// While a reader holds its snapshot, SQLite copies nothing newer to the
// database, and keeps the frames that the database lacked.
class PageBackup final : public StoreBackup {
 public:
  PageBackup(std::unique_ptr<SqliteConnection> reader, const SqliteFiles& files)
      : reader_(std::move(reader)), files_(files) {}

  absl::Status Start(Checkpointer::Progress log) {
    RETURN_IF_ERROR(reader_->Run("BEGIN"));
    ASSIGN_OR_RETURN(pages_, reader_->QueryInt("PRAGMA page_count"));
    return ForEachFrame(files_.log(),
                        [&](int64_t frame, int64_t page, int64_t offset) {
                          if (frame > log.copied && frame <= log.written)
                            offsets_in_log_[page] = offset;
                          return absl::OkStatus();
                        });
  }

  int64_t total_bytes() const override { return pages_ * files_.page_bytes(); }

  absl::StatusOr<std::string> NextPiece() override {
    const int64_t page_bytes = files_.page_bytes();
    const int64_t pages = std::min(kPieceBytes / page_bytes, pages_ - sent_);
    std::string piece(pages * page_bytes, '\0');
    RETURN_IF_ERROR(ReadAt(files_.database(), sent_ * page_bytes, piece));
    for (int64_t i = 0; i < pages; ++i) {
      const auto newer = offsets_in_log_.find(sent_ + i + 1);
      if (newer == offsets_in_log_.end()) continue;
      RETURN_IF_ERROR(
          ReadAt(files_.log(), newer->second,
                 std::span(piece).subspan(i * page_bytes, page_bytes)));
    }
    RETURN_IF_ERROR(files_.CheckContent());
    if (sent_ == 0) MarkNeverLogged(piece);
    sent_ += pages;
    return piece;
  }

 private:
  const std::unique_ptr<SqliteConnection> reader_;
  const SqliteFiles& files_;
  absl::flat_hash_map<int64_t, int64_t> offsets_in_log_;  // By page.
  int64_t pages_ = 0;
  int64_t sent_ = 0;
};

absl::Status NoteLeftOut(const Losses& losses, SqliteConnection& copy) {
  for (const std::string& loss : losses.Describe()) {
    Log(LogLevel::kError, "a backup leaves out what is damaged",
        {{"what", loss}});
    RETURN_IF_ERROR(
        copy.RunScript("CREATE TABLE IF NOT EXISTS left_out (what BYTEA)"));
    RETURN_IF_ERROR(copy.Run("INSERT INTO left_out VALUES ($1)", {loss}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpByCopy(
    SqliteConnection& source, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const auto copy, ScratchDatabase::Create(folder));
  ASSIGN_OR_RETURN(
      const Losses losses,
      CopyReadable(source, &copy->connection(), [] { return true; }));
  RETURN_IF_ERROR(NoteLeftOut(losses, copy->connection()));
  FileDescriptor file = copy->TakeFile();
  struct stat status = {};
  if (fstat(file.get(), &status) != 0)
    return absl::ErrnoToStatus(errno, "cannot read the backup");
  return std::make_unique<FileBackup>(std::move(file), status.st_size);
}

absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpByTemporaryCopy(
    SqliteConnection& source) {
  std::error_code error;
  const auto folder = std::filesystem::temp_directory_path(error);
  auto backup = error ? absl::UnavailableError(error.message())
                      : BackUpByCopy(source, folder);
  if (!absl::IsUnavailable(backup.status())) return backup;
  return absl::UnavailableError(
      absl::StrCat("the backup needs room in the temporary folder (TMPDIR): ",
                   backup.status().message()));
}

absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpPages(
    std::unique_ptr<SqliteConnection> reader, const SqliteFiles& files,
    Checkpointer& checkpointer) {
  auto backup = std::make_unique<PageBackup>(std::move(reader), files);
  RETURN_IF_ERROR(checkpointer.Pause(
      [&](Checkpointer::Progress log) { return backup->Start(log); }));
  return backup;
}

absl::Status ReportLeftOut(SqliteConnection& writer) {
  ASSIGN_OR_RETURN(
      const int64_t tables,
      writer.QueryInt(
          "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'left_out'"));
  if (tables == 0) return absl::OkStatus();
  RETURN_IF_ERROR(
      writer.Query("SELECT what FROM left_out", {}, [](const SqlRow& row) {
        Log(LogLevel::kWarning, "the restored backup lacks what was damaged",
            {{"what", row.Bytes(0)}});
        return absl::OkStatus();
      }));
  return writer.RunScript("DROP TABLE left_out");
}

}  // namespace stepscope
