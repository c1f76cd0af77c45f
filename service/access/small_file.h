#ifndef STEPSCOPE_SERVICE_ACCESS_SMALL_FILE_H_
#define STEPSCOPE_SERVICE_ACCESS_SMALL_FILE_H_

#include <string>

#include "absl/status/statusor.h"

namespace stepscope {

// All of a file of tokens, certificates or keys. Errors name the path.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_SMALL_FILE_H_
