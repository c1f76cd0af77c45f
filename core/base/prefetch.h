#ifndef STEPSCOPE_CORE_BASE_PREFETCH_H_
#define STEPSCOPE_CORE_BASE_PREFETCH_H_

#include <cstddef>

#include "absl/base/prefetch.h"

namespace stepscope {

inline constexpr size_t kLineBytes = 64;

// Asks for memory that is soon to be read.
inline void PrefetchBytes(const void* begin, size_t size) {
  for (size_t offset = 0; offset < size; offset += kLineBytes)
    absl::PrefetchToLocalCache(static_cast<const char*>(begin) + offset);
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_PREFETCH_H_
