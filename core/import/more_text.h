#ifndef STEPSCOPE_CORE_IMPORT_MORE_TEXT_H_
#define STEPSCOPE_CORE_IMPORT_MORE_TEXT_H_

#include <cstddef>
#include <functional>
#include <string>

namespace stepscope {

// The rest of a text that is too large to hold at once.
struct MoreText {
  // Appends until `bytes` has that `size` or the text ends. Null if there is no
  // more.
  std::function<void(std::string& bytes, size_t size)> read;
  // How far ahead to read, at least.
  size_t ahead_bytes = 2 << 20;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_MORE_TEXT_H_
