#include "client/cli/commands/token.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/text/printable.h"
#include "service/access/small_file.h"

namespace stepscope::cli {

absl::StatusOr<Output> AddToken(Token token, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string secret, MakeSecret());
  token.digest = DigestOf(secret);
  ASSIGN_OR_RETURN(std::string line, FormatToken(token));

  const auto cannot_write = [&](int error) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path));
  };
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (file < 0) return cannot_write(errno);
  const absl::Cleanup closer = [file] { close(file); };
  // Two at once must not both take the same name.
  flock(file, LOCK_EX);
  ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  const absl::StatusOr<std::vector<Token>> tokens = ParseTokens(text);
  if (!tokens.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ", ", tokens.status().message()));
  }
  if (std::ranges::count(*tokens, token.name, &Token::name) > 0) {
    return absl::AlreadyExistsError(
        absl::StrCat(path, " has a token named ", token.name,
                     ": choose another name, or delete its line to revoke it"));
  }

  line = absl::StrCat(text.empty() || text.ends_with('\n') ? "" : "\n", line,
                      "\n");
  errno = ENOSPC;  // A short write sets none.
  if (std::cmp_not_equal(write(file, line.data(), line.size()), line.size()) ||
      fsync(file) != 0) {
    const int error = errno;
    // Half a line would make the server refuse the whole file.
    std::ignore = ftruncate(file, static_cast<off_t>(text.size()));
    return cannot_write(error);
  }
  return Output{
      .text = secret + '\n',
      .remarks = absl::StrCat("Added ", token.name, " to ", Printable(path),
                              ". The token cannot be shown again.\n")};
}

}  // namespace stepscope::cli
