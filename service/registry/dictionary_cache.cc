#include "service/registry/dictionary_cache.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"

namespace stepscope {

std::unique_ptr<Dictionary> DictionaryCache::Take() {
  const absl::MutexLock lock(mutex_);
  return dictionary_ ? std::move(dictionary_)
                     : std::make_unique<Dictionary>(limits_);
}

void DictionaryCache::Put(std::unique_ptr<Dictionary> dictionary) {
  const absl::MutexLock lock(mutex_);
  if (!snapshot_ || snapshot_->chunks < dictionary->chunks()) {
    snapshot_ = dictionary->Snapshot();
    memory_bytes_ = dictionary->memory_bytes();
  }
  if (!dictionary_ || dictionary_->chunks() <= dictionary->chunks())
    dictionary_.swap(dictionary);
}

std::optional<DictionarySnapshot> DictionaryCache::Peek() const {
  const absl::MutexLock lock(mutex_);
  return snapshot_;
}

absl::StatusOr<DictionarySnapshot> DictionaryCache::Get(
    Transaction& transaction, const RunRow& run) {
  if (std::optional<DictionarySnapshot> cached = Peek();
      cached && cached->chunks >= run.chunks) {
    return *std::move(cached);
  }
  std::unique_ptr<Dictionary> dictionary = Take();
  // A commit may have put back one that is newer than the snapshot.
  if (dictionary->chunks() < run.chunks)
    RETURN_IF_ERROR(dictionary->CatchUp(transaction, run));
  DictionarySnapshot snapshot = dictionary->Snapshot();
  Put(std::move(dictionary));
  return snapshot;
}

size_t DictionaryCache::memory_bytes() const {
  const absl::MutexLock lock(mutex_);
  return memory_bytes_;
}

}  // namespace stepscope
