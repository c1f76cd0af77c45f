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

constexpr size_t kMaxTables = 1024;
constexpr int64_t kKeptUs = 120'000'000;
// Its entry, its fields and the first block of its rows.
constexpr size_t kTableBytes = 5 << 10;

// The allocator rounds up, by at most an eighth and its alignment.
size_t HeapBytes(const std::string& text) {
  return text.capacity() + text.capacity() / 8 + 16;
}

}  // namespace

std::shared_ptr<OpenTable> OpenTables::Start() {
  return {new OpenTable, [this](const OpenTable* table) {
            const size_t bytes = table->bytes;
            delete table;
            held_bytes_ -= bytes;
          }};
}

bool OpenTables::Add(OpenTable::Row row, OpenTable& table) {
  const size_t bytes = sizeof(row) + HeapBytes(row.message);
  const absl::MutexLock lock(mutex_);
  if (table.bytes + bytes > max_bytes_ / 2 || !Count(bytes, table))
    return false;
  table.rows.push_back(std::move(row));
  return true;
}

uint64_t OpenTables::Keep(std::shared_ptr<OpenTable> table, int64_t now_us) {
  // Random, so that another replica's id finds nothing here.
  const auto id = absl::Uniform<uint64_t>(absl::BitGen());
  const size_t bytes =
      kTableBytes + HeapBytes(table->question) + HeapBytes(table->head);
  const absl::MutexLock lock(mutex_);
  if (table->rows.empty() || bytes > max_bytes_ / 2 || !Count(bytes, *table))
    return id;
  if (entries_.size() == kMaxTables) entries_.pop_front();
  entries_.push_back({id, std::move(table), now_us});
  return id;
}

bool OpenTables::Count(size_t bytes, OpenTable& table) {
  while (held_bytes_ + bytes > max_bytes_) {
    if (entries_.empty()) return false;
    entries_.pop_front();
  }
  held_bytes_ += bytes;
  table.bytes += bytes;
  return true;
}

std::shared_ptr<const OpenTable> OpenTables::Find(uint64_t id,
                                                  std::string_view question,
                                                  int64_t now_us) {
  const absl::MutexLock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end() || entry->table->question != question)
    return nullptr;
  entry->used_us = now_us;
  entries_.splice(entries_.end(), entries_, entry);
  return entry->table;
}

void OpenTables::Close(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) { return entry.id == id; });
}

void OpenTables::CloseOld(int64_t now_us) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) {
    return now_us - entry.used_us > kKeptUs;
  });
}

}  // namespace stepscope
