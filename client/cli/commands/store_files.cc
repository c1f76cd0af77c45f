#include "client/cli/commands/store_files.h"

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/strip.h"
#include "sqlite3.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;

// By its header: Stepscope's mark, and the version that a server's log brings.
bool IsServedDatabase(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return false;
  std::string header(100, '\0');
  std::ifstream(path, std::ios::binary).read(header.data(), 100);
  return header.substr(68, 4) == "StpS" && header[18] == 2;
}

bool IsOwnName(const fs::path& path) {
  const std::string name = path.filename();
  std::string_view database = name;
  for (const char* suffix : {"-wal", "-shm", "-journal"})
    database = absl::StripSuffix(database, suffix);
  const fs::path folder = path.parent_path();
  if (IsServedDatabase(folder / database)) return true;

  // The database may be too damaged to know, or hidden from this user.
  std::error_code error;
  const bool in_store = fs::exists(folder / "stepscope.lock", error) ||
                        fs::exists(folder / "stepscope.db-wal", error) ||
                        IsServedDatabase(folder / "stepscope.db");
  return in_store && (database == "stepscope.db" || name == "stepscope.lock" ||
                      name.starts_with("stepscope.tmp-"));
}

}  // namespace

bool IsPartOfAStore(const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path next = path;
  for (int links = 0; links < kMostLinks; ++links) {
    if (IsOwnName(next)) return true;
    std::error_code no_link;
    next = next.parent_path() / fs::read_symlink(next, no_link);
    if (no_link) break;
  }
  return false;
}

std::vector<std::string> ReadLeftOut(const fs::path& backup) {
  std::vector<std::string> losses;
  const auto add = [](void* list, int, char** values, char**) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(values[0]);
    return 0;
  };
  sqlite3* database = nullptr;
  // With a folder in front, no name reads as a URI. Nothing writes to the file,
  // so it needs no locks, which some file systems lack.
  sqlite3_open_v2(("." / backup).c_str(), &database, SQLITE_OPEN_READONLY,
                  "unix-none");
  // A whole backup has no such table.
  sqlite3_exec(database, "SELECT what FROM left_out WHERE what IS NOT NULL",
               add, &losses, nullptr);
  sqlite3_close(database);
  return losses;
}

}  // namespace stepscope::cli
