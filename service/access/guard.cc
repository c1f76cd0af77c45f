#include "service/access/guard.h"

#include <openssl/crypto.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "service/access/small_file.h"

namespace stepscope {
namespace {

// Each line stands alone, so that an error in one neither holds up the others'
// changes nor locks them out. Two lines with one hash leave its rights in
// doubt.
std::vector<Token> SoundTokens(std::string_view text) {
  std::vector<Token> tokens;
  absl::flat_hash_map<TokenDigest, int> lines;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    for (Token& token : ParseTokens(line).value_or(std::vector<Token>())) {
      ++lines[token.digest];
      tokens.push_back(std::move(token));
    }
  }
  std::erase_if(tokens,
                [&](const Token& token) { return lines[token.digest] > 1; });
  return tokens;
}

}  // namespace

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
  const absl::StatusOr<std::string> file = ReadSmallFile(path_);
  // A file that cannot be read may have revoked any token.
  const std::string text = file.value_or("");
  auto tokens = std::make_shared<const std::vector<Token>>(SoundTokens(text));
  const absl::Status lines = ParseTokens(text).status();
  const absl::MutexLock lock(mutex_);
  const bool changed = std::exchange(text_, text) != text;
  if (changed) {
    tokens_ = std::move(tokens);
    generation_.fetch_add(1, std::memory_order_release);
  }
  RETURN_IF_ERROR(file.status());
  if (lines.ok()) return changed;
  return absl::InvalidArgumentError(absl::StrCat(path_, ", ", lines.message()));
}

absl::StatusOr<Caller> Guard::Authenticate(
    std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!has_tokens()) return Caller();
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token: set STEPSCOPE_TOKEN, give the command line "
        "--token-file, or send `authorization: Bearer TOKEN`");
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
