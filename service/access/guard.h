// Who is calling, and what they may do. Every door asks here.
#ifndef STEPSCOPE_SERVICE_ACCESS_GUARD_H_
#define STEPSCOPE_SERVICE_ACCESS_GUARD_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "service/access/token.h"

namespace stepscope {

class Guard;

// Someone whose token was good when they came. A copy is cheap. Not
// thread-safe; its guard must outlive it.
class Caller {
 public:
  // Anyone, on a server without tokens: may do everything.
  Caller() = default;

  // Takes up the tokens file as it is now, at the cost of one atomic load
  // unless that was reloaded. UNAUTHENTICATED if the token is gone from it, and
  // nothing is permitted from then on.
  absl::Status Renew();

  // These answer as of the last renewal. Refusals are PERMISSION_DENIED.
  absl::Status Permit(AccessScope scope) const;
  absl::Status PermitModel(std::string_view model) const;
  absl::Status PermitEveryModel() const;
  bool MaySee(std::string_view model) const {
    return token_ == nullptr || token_->Covers(model);
  }
  bool MaySeeEveryModel() const {
    return token_ == nullptr || token_->CoversEveryModel();
  }

  // The token's name, which is safe to log. Empty on a server without tokens.
  std::string_view name() const {
    return token_ == nullptr ? std::string_view() : token_->name;
  }

 private:
  friend class Guard;

  const Guard* guard_ = nullptr;
  std::shared_ptr<const Token> token_;
  uint64_t generation_ = 0;
};

// Thread-safe.
class Guard {
 public:
  // With an empty path, everyone may do everything. Otherwise nobody may do
  // anything until Reload succeeds.
  explicit Guard(std::string tokens_path = "");

  bool has_tokens() const { return !path_.empty(); }

  // Reads the file, and says whether it had changed. After an error, the
  // tokens in use are those of its sound lines.
  absl::StatusOr<bool> Reload() ABSL_LOCKS_EXCLUDED(mutex_);

  // `authorization` is that header's value, "Bearer TOKEN", or empty if there
  // is none. Refusals are UNAUTHENTICATED.
  absl::StatusOr<Caller> Authenticate(std::string_view authorization) const
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Caller;

  // Its token is null if none has that digest.
  Caller Find(const TokenDigest& digest) const ABSL_LOCKS_EXCLUDED(mutex_);

  const std::string path_;
  mutable absl::Mutex mutex_;
  std::string text_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const std::vector<Token>> tokens_ ABSL_GUARDED_BY(mutex_);
  // Of `tokens_`. It changes only under the lock.
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_GUARD_H_
