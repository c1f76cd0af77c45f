#ifndef STEPSCOPE_SERVICE_ACCESS_RELOADER_H_
#define STEPSCOPE_SERVICE_ACCESS_RELOADER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/base/counters.h"

namespace stepscope {

// Keeps something in step with its files, and logs what comes of that. For one
// thread.
class Reloader {
 public:
  // `reload` says whether anything had changed. Empty paths are ignored.
  Reloader(std::string what, std::vector<std::string> paths,
           std::function<absl::StatusOr<bool>()> reload);

  // Reloads `now`, or else once the files have changed and then stayed the same
  // from one call to the next, so that none is read while it is being written.
  // After an error it keeps trying, since the cause may lie elsewhere. Returns
  // whether something new may be in use, as it also may after an error.
  bool Update(bool now);

 private:
  std::vector<int64_t> Look() const;

  const std::string what_;
  const std::vector<std::string> paths_;
  const std::function<absl::StatusOr<bool>()> reload_;
  std::vector<int64_t> seen_;
  std::vector<int64_t> tried_;
  std::atomic<bool> failing_ = false;
  GaugeWatch gauge_{Gauge::kReloadFailing, what_,
                    [this] { return failing_ ? 1 : 0; }};
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_RELOADER_H_
