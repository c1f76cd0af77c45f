// Tells compressed data by its first four bytes.
#ifndef STEPSCOPE_CORE_IMPORT_COMPRESSION_H_
#define STEPSCOPE_CORE_IMPORT_COMPRESSION_H_

#include <string_view>

namespace stepscope {

inline bool IsGzip(std::string_view data) {
  return data.starts_with("\x1f\x8b");
}

// It may start with a skippable frame, as pzstd's files do.
inline bool IsZstd(std::string_view data) {
  return data.starts_with("\x28\xb5\x2f\xfd") ||
         (!data.empty() && (data[0] & 0xf0) == 0x50 &&
          data.substr(1).starts_with("\x2a\x4d\x18"));
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_COMPRESSION_H_
