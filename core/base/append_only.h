#ifndef STEPSCOPE_CORE_BASE_APPEND_ONLY_H_
#define STEPSCOPE_CORE_BASE_APPEND_ONLY_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace stepscope {

// A vector whose copies are snapshots: they share its elements, and another
// thread may read one while the original grows. Only the original may Append.
template <typename T>
class AppendOnly {
 public:
  uint32_t size() const { return size_; }

  const T& operator[](uint32_t index) const {
    return (*chunks_[index / kChunkSize])[index % kChunkSize];
  }

  // Returns the new element's index.
  uint32_t Append(T value) {
    if (size_ % kChunkSize == 0) AddChunk();
    (*chunks_[size_ / kChunkSize])[size_ % kChunkSize] = std::move(value);
    return size_++;
  }

 private:
  static constexpr uint32_t kChunkSize = 128;
  using Chunk = std::array<T, kChunkSize>;

  void AddChunk() {
    const uint32_t count = size_ / kChunkSize;
    if (count == 0 || std::has_single_bit(count)) {
      auto larger = std::make_shared<std::shared_ptr<Chunk>[]>(
          std::max<size_t>(1, size_t{2} * count));
      std::copy_n(chunks_.get(), count, larger.get());
      chunks_ = std::move(larger);
    }
    chunks_[count] = std::make_shared<Chunk>();
  }

  // Shared too, since every step takes several snapshots. It has room for a
  // power of two.
  std::shared_ptr<std::shared_ptr<Chunk>[]> chunks_;
  uint32_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_APPEND_ONLY_H_
