#include "service/access/reloader.h"

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "service/base/log.h"

namespace stepscope {

Reloader::Reloader(std::string what, std::vector<std::string> paths,
                   std::function<absl::StatusOr<bool>()> reload)
    : what_(std::move(what)),
      paths_(std::move(paths)),
      reload_(std::move(reload)) {}

bool Reloader::Update(bool now) {
  const std::vector<int64_t> before = std::exchange(seen_, Look());
  if (!now && seen_ != before) return false;
  const bool is_news = std::exchange(tried_, seen_) != seen_ || now;
  if (!is_news && !failing_) return false;
  const absl::StatusOr<bool> changed = reload_();
  failing_ = !changed.ok();
  if (!changed.ok()) {
    if (!is_news) return false;
    Log(LogLevel::kError, absl::StrCat("cannot reload the ", what_, " in full"),
        {{"cause", changed.status().message()}});
    return true;
  }
  if (*changed) Log(LogLevel::kInfo, absl::StrCat("reloaded the ", what_));
  return *changed;
}

std::vector<int64_t> Reloader::Look() const {
  std::vector<int64_t> marks;
  for (const std::string& path : paths_) {
    struct stat file = {};
    if (!path.empty() && stat(path.c_str(), &file) == 0) {
      marks.insert(marks.end(),
                   {static_cast<int64_t>(file.st_ino), file.st_size,
                    file.st_ctim.tv_sec, file.st_ctim.tv_nsec});
    }
  }
  return marks;
}

}  // namespace stepscope
