#include "service/store/sqlite_format.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"

namespace stepscope {
namespace {

constexpr size_t kWriteVersionOffset = 18;
constexpr size_t kReadVersionOffset = 19;
constexpr char kVersionWithoutLog = 1;
constexpr int64_t kLeastPageBytes = 512;

int64_t BigEndian(std::span<const char> bytes, size_t offset, size_t size = 4) {
  int64_t number = 0;
  for (const char byte : bytes.subspan(offset, size))
    number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

absl::Status CannotRead() {
  return absl::UnavailableError(absl::StrCat(
      "the store's disk failed: ", std::generic_category().message(errno)));
}

}  // namespace

absl::Status ReadAt(int file, int64_t offset, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t size = pread(file, bytes.data(), bytes.size(), offset);
    if (size < 0) return CannotRead();
    if (size == 0) break;
    bytes = bytes.subspan(size);
    offset += size;
  }
  std::ranges::fill(bytes, 0);
  return absl::OkStatus();
}

absl::StatusOr<DatabaseHeader> ReadHeader(int file, int64_t offset) {
  std::array<char, 100> bytes{};
  RETURN_IF_ERROR(ReadAt(file, offset, bytes));
  const int64_t page_bytes = BigEndian(bytes, 16, 2);
  return DatabaseHeader{
      .ours = BigEndian(bytes, 68) == kApplicationId,
      .never_logged = bytes[kWriteVersionOffset] == kVersionWithoutLog &&
                      bytes[kReadVersionOffset] == kVersionWithoutLog,
      // The largest size does not fit its field.
      .page_bytes = page_bytes == 1 ? 65536 : page_bytes,
      .commit_number = BigEndian(bytes, 48),
      .first_free_list_page = BigEndian(bytes, 32),
      .free_pages = BigEndian(bytes, 36)};
}

void MarkNeverLogged(std::string& first_page) {
  first_page[kWriteVersionOffset] = kVersionWithoutLog;
  first_page[kReadVersionOffset] = kVersionWithoutLog;
}

absl::Status ForEachFrame(
    int log,
    absl::FunctionRef<absl::Status(int64_t frame, int64_t page, int64_t offset)>
        visit) {
  struct stat file = {};
  if (fstat(log, &file) != 0) return CannotRead();
  std::array<char, 32> header{};
  RETURN_IF_ERROR(ReadAt(log, 0, header));
  const int64_t page_bytes = BigEndian(header, 8);
  const std::string_view salt(&header[16], 8);

  std::array<char, 24> head{};
  const int64_t frame_bytes = std::ssize(head) + page_bytes;
  int64_t frame = 1;
  for (int64_t start = std::ssize(header); start + frame_bytes <= file.st_size;
       start += frame_bytes) {
    RETURN_IF_ERROR(ReadAt(log, start, head));
    if (std::string_view(&head[8], 8) != salt) break;
    RETURN_IF_ERROR(
        visit(frame++, BigEndian(head, 0), start + std::ssize(head)));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LogContinues(int log, int64_t commit_number) {
  // The database is at the commit before the log's first or, after a
  // checkpoint, at one of the log's.
  bool numbered = false;
  bool continues = false;
  RETURN_IF_ERROR(ForEachFrame(log, [&](int64_t, int64_t page, int64_t offset) {
    if (page != 1) return absl::OkStatus();
    ASSIGN_OR_RETURN(const DatabaseHeader header, ReadHeader(log, offset));
    numbered |= header.ours;
    continues |= CommitsBetween(commit_number, header.commit_number) <= 1;
    return absl::OkStatus();
  }));
  return continues || !numbered;
}

absl::StatusOr<std::vector<bool>> FindUnusedPages(int database, int64_t pages) {
  ASSIGN_OR_RETURN(const DatabaseHeader header, ReadHeader(database));
  absl::Status broken =
      absl::DataLossError("the store is damaged: its list of free pages");
  if (header.page_bytes < kLeastPageBytes) return broken;
  std::vector<bool> unused(pages + 1);
  // The list's own pages too, or a damaged list could loop or free itself.
  std::vector<bool> seen(pages + 1);
  const auto see_first = [&](int64_t page) {
    if (page <= 1 || page > pages || seen[page]) return false;
    seen[page] = true;
    return true;
  };
  // Each page of the list has the next one, a count, and that many free pages.
  std::string list(header.page_bytes, '\0');
  int64_t left = header.free_pages;
  for (int64_t page = header.first_free_list_page; page != 0;
       page = BigEndian(list, 0)) {
    RETURN_IF_ERROR(ReadAt(database, (page - 1) * header.page_bytes, list));
    const int64_t count = BigEndian(list, 4);
    left -= count + 1;
    if (!see_first(page) || left < 0 || 8 + 4 * count > header.page_bytes)
      return broken;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t listed = BigEndian(list, 8 + 4 * i);
      if (!see_first(listed)) return broken;
      unused[listed] = true;
    }
  }
  if (left != 0) return broken;
  return unused;
}

}  // namespace stepscope
