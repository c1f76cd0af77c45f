#include "service/access/guard.h"

#include <openssl/crypto.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "service/access/small_file.h"

namespace stepscope {

absl::Status Caller::Renew() {
  if (guard_ == nullptr ||
      generation_ == guard_->generation_.load(std::memory_order_acquire))
    return absl::OkStatus();
  if (Caller now = guard_->Find(token_->digest); now.token_ != nullptr) {
    *this = std::move(now);
    return absl::OkStatus();
  }
  token_ = std::make_shared<const Token>(
      Token{.name = token_->name, .digest = token_->digest});
  return absl::UnauthenticatedError(
      absl::StrCat("the token \"", token_->name, "\" was revoked"));
}

absl::Status Caller::Permit(AccessScope scope) const {
  if (token_ == nullptr || token_->Has(scope)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the token \"", token_->name, "\" lacks the scope ", ScopeName(scope)));
}

absl::Status Caller::PermitModel(std::string_view model) const {
  constexpr size_t kShownBytes = 256;
  if (MaySee(model)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("the token \"", token_->name, "\" is not for the model \"",
                   CleanUpName(model, kShownBytes).text, "\""));
}

absl::Status Caller::PermitEveryModel() const {
  if (MaySeeEveryModel()) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the token \"", token_->name, "\" is not for every model (*)"));
}

Guard::Guard(std::string tokens_path)
    : path_(std::move(tokens_path)),
      tokens_(std::make_shared<const std::vector<Token>>()) {}

absl::StatusOr<bool> Guard::Reload() {
  if (!has_tokens()) return false;
  ASSIGN_OR_RETURN(std::string text, ReadSmallFile(path_));
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (text == text_) return false;
  }
  absl::StatusOr<std::vector<Token>> tokens = ParseTokens(text);
  if (!tokens.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(path_, ", ", tokens.status().message()));
  }
  const absl::MutexLock lock(mutex_);
  text_ = std::move(text);
  tokens_ = std::make_shared<const std::vector<Token>>(*std::move(tokens));
  generation_.fetch_add(1, std::memory_order_release);
  return true;
}

absl::StatusOr<Caller> Guard::Authenticate(
    std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!has_tokens()) return Caller();
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token: send `authorization: Bearer TOKEN`, or set "
        "STEPSCOPE_TOKEN");
  }
  Caller caller = Find(DigestOf(
      absl::StripAsciiWhitespace(authorization.substr(kScheme.size()))));
  if (caller.token_ == nullptr)
    return absl::UnauthenticatedError("the token is unknown, or was revoked");
  return caller;
}

Caller Guard::Find(const TokenDigest& digest) const {
  Caller caller;
  caller.guard_ = this;
  const absl::ReaderMutexLock lock(mutex_);
  caller.generation_ = generation_;
  // Every byte of every token, so that the time taken tells nothing.
  for (const Token& token : *tokens_) {
    if (CRYPTO_memcmp(token.digest.data(), digest.data(), digest.size()) == 0)
      caller.token_ = {tokens_, &token};
  }
  return caller;
}

}  // namespace stepscope
