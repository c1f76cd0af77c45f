// Bearer tokens, and the file that lists them: see docs/access.md.
#ifndef STEPSCOPE_SERVICE_ACCESS_TOKEN_H_
#define STEPSCOPE_SERVICE_ACCESS_TOKEN_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace stepscope {

// None implies another.
enum class AccessScope : uint8_t { kPush, kRead, kAdmin, kCapture };

std::string_view ScopeName(AccessScope scope);
absl::StatusOr<AccessScope> ParseScope(std::string_view name);

// SHA-256. A secret is 256 random bits, so a slow or salted hash adds nothing.
using TokenDigest = std::array<unsigned char, 32>;

absl::StatusOr<std::string> MakeSecret();
TokenDigest DigestOf(std::string_view secret);

// What the server knows of a token, which is never its secret.
struct Token {
  bool Has(AccessScope scope) const;
  bool Covers(std::string_view model) const;
  bool CoversEveryModel() const;

  std::string name;
  std::vector<AccessScope> scopes;
  std::vector<std::string> model_patterns;  // As in a shell: *, ? and [a-z].
  TokenDigest digest{};
};

// Its line in a tokens file, or why it could not be read back from there.
absl::StatusOr<std::string> FormatToken(const Token& token);

// An error gives the line's number but none of its text, which may be a secret
// that was pasted in by mistake.
absl::StatusOr<std::vector<Token>> ParseTokens(std::string_view text);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_TOKEN_H_
