#include "client/cli/run/folder_server.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <system_error>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "client/cli/run/process.h"
#include "core/base/status_macros.h"
#include "re2/re2.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kPollPeriod = absl::Milliseconds(3);
constexpr absl::Duration kLongestHandOver = absl::Seconds(1);
constexpr char kWaysOut[] =
    ". Give --store a folder of this job's own on a local disk, or give "
    "--server one that all hosts can reach";

std::string ReadFile(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Holder {
  // Through the locked descriptor: on NFS, closing another would unlock it.
  static Holder Of(const FileDescriptor& lease) {
    std::array<char, 512> text = {};
    std::ignore = pread(lease.get(), text.data(), text.size() - 1, 0);
    Holder holder;
    RE2::FullMatch(text.data(), "(.*) (\\S+)\n", &holder.host, &holder.address);
    return holder;
  }

  bool is_here() const {
    utsname self = {};
    uname(&self);
    return !address.empty() && host == self.nodename;
  }

  std::string host;
  std::string address;
};

// Signals are held for the job, and one that would end it ends a wait.
absl::Status Pause() {
  absl::SleepFor(kPollPeriod);
  sigset_t held;
  sigpending(&held);
  if (sigismember(&held, SIGINT) == 0 && sigismember(&held, SIGTERM) == 0)
    return absl::OkStatus();
  return absl::CancelledError("interrupted before the job began");
}

absl::StatusOr<FileDescriptor> Lock(const fs::path& path, int how) {
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  while (file.valid()) {
    if (flock(file.get(), how | LOCK_NB) == 0) return file;
    if (errno != EWOULDBLOCK) break;
    RETURN_IF_ERROR(Pause());
  }
  return absl::FailedPreconditionError(
      absl::StrCat("cannot ", file.valid() ? "lock " : "write ", path.string(),
                   ": ", std::strerror(errno), kWaysOut));
}

std::string FindServerProgram() {
  std::error_code error;
  const fs::path beside =
      fs::read_symlink("/proc/self/exe", error).replace_filename("stepscoped");
  return fs::exists(beside, error) ? beside.string() : "stepscoped";
}

// What a server said as it gave up.
std::string LastWords(const fs::path& log) {
  const std::string text = ReadFile(log);
  std::string_view line = absl::StripAsciiWhitespace(text);
  line.remove_prefix(line.rfind('\n') + 1);
  std::string message;
  return RE2::PartialMatch(line, R"re(msg="((?:[^"\\]|\\.)*)")re", &line) &&
                 absl::CUnescape(line, &message)
             ? message
             : std::string(line);
}

absl::StatusOr<std::string> StartServer(const fs::path& folder,
                                        const FileDescriptor& lease,
                                        std::array<const char*, 2> ports) {
  const fs::path log_path = folder / "run.log";
  const FileDescriptor log(
      open(log_path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  const absl::StatusOr<pid_t> pid =
      Start({.words = {FindServerProgram(), "--store", folder, "--lease",
                       folder / "run.lease", "--listen",
                       absl::StrCat("127.0.0.1:", ports[0]), "--http-listen",
                       absl::StrCat("127.0.0.1:", ports[1])},
             .input = nothing.get(),
             .output = log.get(),
             .is_detached = true});
  if (!pid.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        pid.status().message(), ". Put it beside stepscope or on the PATH"));
  }
  while (waitpid(*pid, nullptr, WNOHANG) == 0) {
    if (const Holder holder = Holder::Of(lease); holder.is_here())
      return holder.address;
    // It may have a large store to migrate, and so gets no deadline.
    RETURN_IF_ERROR(Pause());
  }
  return absl::UnavailableError(LastWords(log_path));
}

}  // namespace

absl::StatusOr<v1::GetServerResponse> DescribeServer(
    const ServerOptions& server) {
  v1::GetServerResponse reply;
  RETURN_IF_ERROR(NewConnection(server)->Call("QueryService/GetServer",
                                              v1::GetServerRequest(), reply));
  return reply;
}

absl::StatusOr<FolderServer> FolderServer::Join(const std::string& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error))
    std::ofstream(fs::path(folder) / ".gitignore") << "*\n";
  const fs::path path = error ? fs::path() : fs::canonical(folder, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot make ", folder, ": ", error.message(), kWaysOut));
  }
  RETURN_IF_ERROR(CheckLocks(path.string(), ReadFile("/proc/mounts")));
  // This waits for a server that is stopping, and the next for one that starts.
  ASSIGN_OR_RETURN(FileDescriptor lease, Lock(path / "run.lease", LOCK_SH));
  ASSIGN_OR_RETURN(const FileDescriptor turn, Lock(path / "run.log", LOCK_EX));
  const Holder holder = Holder::Of(lease);
  if (holder.is_here()) {
    // After a crash, the address may be another server's.
    const auto found = DescribeServer({.address = holder.address});
    if (found.ok() && found->lease() == path / "run.lease")
      return FolderServer(std::move(lease), holder.address);
    std::ignore = ftruncate(lease.get(), 0);
  }
  if (holder.host.empty()) std::ignore = ftruncate(turn.get(), 0);

  // The usual ports need no --server. Another folder's server may have them.
  absl::StatusOr<std::string> address =
      StartServer(path, lease, {"7420", "7421"});
  if (absl::IsUnavailable(address.status()))
    address = StartServer(path, lease, {"0", "0"});
  if (address.ok()) return FolderServer(std::move(lease), *address);
  const bool is_elsewhere = !holder.host.empty() && !holder.is_here();
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot start a server: ", address.status().message(),
      is_elsewhere ? ". A job on " + holder.host + " has that folder" : "",
      absl::IsUnavailable(address.status()) ? kWaysOut : ""));
}

bool FolderServer::Leave() && {
  const FileDescriptor lease = std::move(lease_);
  // If this fails, it has let go all the same, and the server may come first.
  const bool is_last = flock(lease.get(), LOCK_EX | LOCK_NB) == 0;
  flock(lease.get(), LOCK_UN);
  const absl::Time deadline = absl::Now() + kLongestHandOver;
  while (Holder::Of(lease).is_here()) {
    if (!is_last || absl::Now() > deadline) return is_last;
    absl::SleepFor(kPollPeriod);
  }
  flock(lease.get(), LOCK_SH);
  return true;
}

absl::Status CheckLocks(std::string_view folder, std::string_view mounts) {
  std::string point;
  std::string_view options;
  for (const std::string_view line : absl::StrSplit(mounts, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    std::string path;
    if (fields.size() < 4 || !absl::CUnescape(fields[1], &path)) continue;
    if (!path.ends_with('/')) path += '/';
    if (absl::StrCat(folder, "/").starts_with(path) &&
        path.size() >= point.size()) {
      point = path;
      options = fields[3];
    }
  }
  // Those of NFS, and Lustre's.
  static constexpr std::array kLocal = {"nolock", "local_lock=all",
                                        "local_lock=flock", "localflock"};
  for (const std::string_view option : absl::StrSplit(options, ',')) {
    if (std::ranges::find(kLocal, option) == kLocal.end()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        folder, " is on a network file system that is mounted with ", option,
        ", so other hosts could write to it unseen", kWaysOut));
  }
  return absl::OkStatus();
}

}  // namespace stepscope::cli
