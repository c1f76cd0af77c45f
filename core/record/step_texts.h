#ifndef STEPSCOPE_CORE_RECORD_STEP_TEXTS_H_
#define STEPSCOPE_CORE_RECORD_STEP_TEXTS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/hash.h"
#include "core/model/text.h"

namespace stepscope {

// Hashes and cleans the strings of one step. Thousands of its events may view
// one overlong string, such as their device's name; that is read only once.
class StepTexts {
 public:
  explicit StepTexts(size_t max_name_bytes) : max_name_bytes_(max_name_bytes) {}

  size_t max_name_bytes() const { return max_name_bytes_; }

  // Call it before each step: the last one's strings are gone.
  void Clear() { overlong_.clear(); }

  // How much overlong text was read since the last call.
  size_t TakeOverlongBytes() { return std::exchange(overlong_bytes_, 0); }

  uint64_t Hash(std::string_view raw) {
    return raw.size() <= max_name_bytes_ ? HashBytes(raw) : Overlong(raw).hash;
  }
  CleanName Clean(std::string_view raw) {
    return raw.size() <= max_name_bytes_ ? CleanUpName(raw, max_name_bytes_)
                                         : Overlong(raw).clean;
  }

 private:
  struct Text {
    uint64_t hash = 0;
    CleanName clean;
  };

  const Text& Overlong(std::string_view raw) {
    const auto [entry, added] = overlong_.try_emplace({raw.data(), raw.size()});
    if (added) {
      entry->second = {HashBytes(raw), CleanUpName(raw, max_name_bytes_)};
      overlong_bytes_ += raw.size();
    }
    return entry->second;
  }

  size_t max_name_bytes_;
  size_t overlong_bytes_ = 0;
  absl::flat_hash_map<std::pair<const void*, size_t>, Text> overlong_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_TEXTS_H_
