// What Stepscope reads of SQLite's files without SQLite. See
// https://sqlite.org/fileformat2.html
//
// SQLite cannot tell whether a log belongs to the database beside it. So each
// commit writes its number into the header, in the field for a suggested cache
// size, which our connections override.
#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_FORMAT_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_FORMAT_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace stepscope {

inline constexpr int64_t kApplicationId = 0x53747053;  // "StpS"

// Commit numbers wrap here.
inline constexpr int64_t kCommitNumbers = int64_t{1} << 31;

inline int64_t CommitsBetween(int64_t earlier, int64_t later) {
  return (later - earlier) & (kCommitNumbers - 1);
}

struct DatabaseHeader {
  bool ours = false;
  // True until a server opens the file, and so of every backup.
  bool never_logged = false;
  int64_t page_bytes = 0;
  int64_t commit_number = 0;
  int64_t first_free_list_page = 0;
  int64_t free_pages = 0;
};

// Past the end of the file it reads zeros.
absl::Status ReadAt(int file, int64_t offset, std::span<char> bytes);

// `offset` is that of page 1.
absl::StatusOr<DatabaseHeader> ReadHeader(int file, int64_t offset = 0);

void MarkNeverLogged(std::string& first_page);

// Visits the frames written since the log last started afresh, oldest first,
// committed or not. Frames and pages count from 1.
absl::Status ForEachFrame(
    int log,
    absl::FunctionRef<absl::Status(int64_t frame, int64_t page, int64_t offset)>
        visit);

// Whether the log goes on from the commit that a database's header names.
absl::StatusOr<bool> LogContinues(int log, int64_t commit_number);

// By page number, whether nothing in the page will be read again. The file must
// have all that its log has.
absl::StatusOr<std::vector<bool>> FindUnusedPages(int database, int64_t pages);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_FORMAT_H_
