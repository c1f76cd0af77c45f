#include "service/access/token.h"

#include <fnmatch.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"

namespace stepscope {
namespace {

constexpr std::array<std::string_view, 4> kScopeNames = {"push", "read",
                                                         "admin", "capture"};

std::string Hex(std::span<const unsigned char> bytes) {
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

absl::Status Check(const Token& token) {
  constexpr size_t kMaxNameBytes = 64;
  const bool plain_name = std::ranges::all_of(token.name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._@-", c);
  });
  if (token.name.empty() || token.name.size() > kMaxNameBytes || !plain_name) {
    return absl::InvalidArgumentError(
        "a token's name is 1 to 64 letters, digits and . _ @ -");
  }
  if (token.scopes.empty() || token.model_patterns.empty())
    return absl::InvalidArgumentError("a token needs a scope and a model");
  for (const std::string& pattern : token.model_patterns) {
    if (pattern.empty() || std::ranges::any_of(pattern, [](char c) {
          return c == ',' || c == ' ' || absl::ascii_iscntrl(c);
        })) {
      return absl::InvalidArgumentError(
          "a model pattern cannot be empty, or hold a space, a comma or a "
          "control character: write ? in its place");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Token> ParseLine(std::string_view line) {
  std::vector<std::string_view> fields =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  if (fields.size() != 4) {
    return absl::InvalidArgumentError(
        "expected NAME SCOPES MODELS sha256:HEX, as `stepscope token` writes");
  }
  Token token = {.name = std::string(fields[0]),
                 .model_patterns = absl::StrSplit(fields[2], ',')};
  for (const std::string_view name : absl::StrSplit(fields[1], ',')) {
    ASSIGN_OR_RETURN(token.scopes.emplace_back(), ParseScope(name));
  }
  std::string digest;
  if (!absl::ConsumePrefix(&fields[3], "sha256:") ||
      !absl::HexStringToBytes(fields[3], &digest) ||
      digest.size() != token.digest.size()) {
    return absl::InvalidArgumentError(
        "the last field is the token's hash, `sha256:` and 64 hexadecimal "
        "digits, never the token itself");
  }
  std::ranges::copy(digest, token.digest.begin());
  RETURN_IF_ERROR(Check(token));
  return token;
}

}  // namespace

std::string_view ScopeName(AccessScope scope) {
  return kScopeNames[static_cast<size_t>(scope)];
}

absl::StatusOr<AccessScope> ParseScope(std::string_view name) {
  const auto* found = std::ranges::find(kScopeNames, name);
  if (found == kScopeNames.end())
    return absl::InvalidArgumentError(
        "a scope is push, read, capture or admin");
  return static_cast<AccessScope>(found - kScopeNames.begin());
}

absl::StatusOr<std::string> MakeSecret() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1)
    return absl::InternalError("the system has no random numbers to give");
  // The prefix lets secret scanners recognise it.
  return absl::StrCat("stepscope_", Hex(bytes));
}

TokenDigest DigestOf(std::string_view secret) {
  TokenDigest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
         digest.data());
  return digest;
}

bool Token::Has(AccessScope scope) const {
  return std::ranges::find(scopes, scope) != scopes.end();
}

bool Token::Covers(std::string_view model) const {
  if (CoversEveryModel()) return true;
  // fnmatch would read no further.
  if (absl::StrContains(model, '\0')) return false;
  const std::string name(model);
  return std::ranges::any_of(model_patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

bool Token::CoversEveryModel() const {
  return std::ranges::find(model_patterns, "*") != model_patterns.end();
}

absl::StatusOr<std::string> FormatToken(const Token& token) {
  RETURN_IF_ERROR(Check(token));
  const auto append_scope = [](std::string* text, AccessScope scope) {
    text->append(ScopeName(scope));
  };
  return absl::StrCat(
      token.name, " ", absl::StrJoin(token.scopes, ",", append_scope), " ",
      absl::StrJoin(token.model_patterns, ","), " sha256:", Hex(token.digest));
}

absl::StatusOr<std::vector<Token>> ParseTokens(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::vector<Token> tokens;
  absl::flat_hash_set<std::string> names;
  absl::flat_hash_set<TokenDigest> digests;
  int number = 0;
  for (std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, kByteOrderMark), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    absl::StatusOr<Token> token = ParseLine(line);
    if (token.ok() && !(names.insert(token->name).second &&
                        digests.insert(token->digest).second)) {
      token = absl::InvalidArgumentError(
          "an earlier line has the same name or hash");
    }
    if (!token.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number, ": ", token.status().message()));
    }
    tokens.push_back(*std::move(token));
  }
  return tokens;
}

}  // namespace stepscope
