#include "service/heap.h"

#include <gperftools/malloc_extension.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>

namespace stepscope {
namespace {

// About what ingest works in. This much of the heap is in huge pages, and half
// as much may lie free.
size_t WorkingBytes(size_t memory_limit_bytes) {
  return std::min<size_t>(memory_limit_bytes / 8, 128 << 20);
}

// Asks for huge pages at the start of the heap, which tcmalloc uses first. Not
// beyond: the kernel fills them up again after parts have been returned.
class HugePagesFirst : public SysAllocator {
 public:
  HugePagesFirst(SysAllocator* system, size_t bytes)
      : system_(system), left_bytes_(bytes) {}

  // Called under tcmalloc's lock.
  void* Alloc(size_t bytes, size_t* given_bytes, size_t alignment) override {
    constexpr size_t kPageBytes = 2 << 20;
    const size_t rounded = (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
    if (given_bytes == nullptr || bytes > left_bytes_ || rounded > left_bytes_)
      return system_->Alloc(bytes, given_bytes, alignment);
    left_bytes_ -= rounded;
    void* const block =
        system_->Alloc(rounded, given_bytes, std::max(alignment, kPageBytes));
    if (block != nullptr) madvise(block, *given_bytes, MADV_HUGEPAGE);
    return block;
  }

 private:
  SysAllocator* const system_;
  size_t left_bytes_;
};

}  // namespace

void TuneHeap(size_t memory_limit_bytes) {
  MallocExtension& heap = *MallocExtension::instance();
  heap.SetSystemAllocator(new HugePagesFirst(heap.GetSystemAllocator(),
                                             WorkingBytes(memory_limit_bytes)));
  // Or it would return pages that the next request faults in again.
  heap.SetMemoryReleaseRate(0);
}

void TrimHeap(size_t memory_limit_bytes) {
  MallocExtension& heap = *MallocExtension::instance();
  size_t free_bytes = 0;
  heap.GetNumericProperty("tcmalloc.pageheap_free_bytes", &free_bytes);
  const size_t kept_bytes = WorkingBytes(memory_limit_bytes) / 2;
  if (free_bytes > kept_bytes) heap.ReleaseToSystem(free_bytes - kept_bytes);
}

}  // namespace stepscope
