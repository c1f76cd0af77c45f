#include "service/access/small_file.h"

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace stepscope {

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  constexpr size_t kMaxBytes = 16 << 20;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "re"),
                                                   &fclose);
  std::string text;
  std::array<char, 4096> piece{};
  while (file && !feof(file.get()) && !ferror(file.get())) {
    text.append(piece.data(), fread(piece.data(), 1, piece.size(), file.get()));
    if (text.size() > kMaxBytes)
      return absl::InvalidArgumentError(absl::StrCat(path, " is over 16 MiB"));
  }
  if (file && !ferror(file.get())) return text;
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path));
}

}  // namespace stepscope
