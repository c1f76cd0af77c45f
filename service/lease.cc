#include "service/lease.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <thread>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace stepscope {

absl::Status ServeLease(const std::string& path, std::string_view address) {
  utsname host = {};
  uname(&host);
  const std::string line = absl::StrCat(host.nodename, " ", address, "\n");
  const int file = open(path.c_str(), O_RDWR | O_TRUNC | O_CLOEXEC);
  if (file < 0 || write(file, line.data(), line.size()) < std::ssize(line))
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
  std::thread([file] {
    while (flock(file, LOCK_EX) != 0 && errno == EINTR) {
    }
    std::ignore = ftruncate(file, 0);
    kill(getpid(), SIGINT);
  }).detach();
  return absl::OkStatus();
}

}  // namespace stepscope
