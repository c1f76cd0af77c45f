// What the server knows a file's step by, so that it counts once.
#ifndef STEPSCOPE_CLIENT_CLI_FILES_CONTENT_ID_H_
#define STEPSCOPE_CLIENT_CLI_FILES_CONTENT_ID_H_

#include <cstdint>

namespace stepscope::cli {

// Stores keep these, so a change to how they are made counts old files again.
struct ContentId {
  uint64_t digest = 0;
  // Among the steps that share the digest, from 1.
  uint64_t ordinal = 1;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_CONTENT_ID_H_
