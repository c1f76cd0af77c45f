#include "service/registry/open_tables.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/random/random.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {
namespace {

constexpr size_t kMaxTables = 16;
constexpr int64_t kKeptUs = 30'000'000;

}  // namespace

uint64_t OpenTables::Keep(std::string question,
                          std::shared_ptr<const OpenTable> table, size_t bytes,
                          int64_t now_us) {
  // Random, so that another replica's id finds nothing here.
  const auto id = absl::Uniform<uint64_t>(absl::BitGen());
  if (bytes > max_bytes_) return id;
  const absl::MutexLock lock(mutex_);
  entries_.push_back(
      {id, std::move(question), std::move(table), bytes, now_us});
  size_t held_bytes = 0;
  for (const Entry& entry : entries_) held_bytes += entry.bytes;
  while (held_bytes > max_bytes_ || entries_.size() > kMaxTables) {
    held_bytes -= entries_.front().bytes;
    entries_.pop_front();
  }
  return id;
}

std::shared_ptr<const OpenTable> OpenTables::Find(uint64_t id,
                                                  std::string_view question) {
  const absl::MutexLock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end() || entry->question != question) return nullptr;
  return entry->table;
}

void OpenTables::Close(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) { return entry.id == id; });
}

void OpenTables::CloseOld(int64_t now_us) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) {
    return now_us - entry.opened_us > kKeptUs;
  });
}

}  // namespace stepscope
