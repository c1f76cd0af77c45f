#include "deploy/version/version.h"

#include <string>
#include <string_view>

namespace stepscope {
namespace {

// client/python/pyproject.toml has the same.
constexpr std::string_view kRelease = "0.1.0";

// deploy/archive/elf.py finds this text in the linked program and writes the
// commit over it, so that a commit rebuilds no program and reruns no test.
// Volatile, or the compiler would copy the text into the code that reads it.
const volatile char kOrigin[64] =
    "development build; //deploy:package names its commit";

}  // namespace

std::string VersionLine(std::string_view program) {
  std::string line = std::string(program).append(" ").append(kRelease) + " (";
  for (const volatile char* next = kOrigin; *next != '\0'; ++next)
    line.push_back(*next);
  return line + ")";
}

}  // namespace stepscope
