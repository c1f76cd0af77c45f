#include "service/registry/registry.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "core/base/hash.h"
#include "service/base/counters.h"
#include "service/tables/calendar.h"

namespace stepscope {

Registry::Shard& Registry::ShardOf(std::string_view model) {
  return shards_[HashBytes(model) % shards_.size()];
}

std::shared_ptr<LiveRun> Registry::Find(std::string_view model,
                                        std::string_view run) {
  const int64_t now_us = options_.NowUs();
  Shard& shard = ShardOf(model);
  const absl::MutexLock lock(shard.mutex);
  const auto runs = shard.models.find(model);
  if (runs == shard.models.end()) return nullptr;
  const auto entry = runs->second.find(run);
  if (entry == runs->second.end()) return nullptr;
  entry->second.used_us = now_us;
  return entry->second.run;
}

std::shared_ptr<LiveRun> Registry::Get(const RunRow& run) {
  const int64_t now_us = options_.NowUs();
  std::shared_ptr<LiveRun> replaced;  // Freed after the lock is released.
  Shard& shard = ShardOf(run.model);
  const absl::MutexLock lock(shard.mutex);
  Entry& entry = shard.models[run.model][run.name];
  entry.used_us = now_us;
  if (entry.run && entry.run->identity == run.identity()) return entry.run;
  auto live =
      std::make_shared<LiveRun>(run.identity(), options_.catalog_limits);
  // A snapshot may still show a run whose name a newer one has taken.
  if (!entry.run || entry.run->identity.id < run.id ||
      entry.run->identity.incarnation != run.incarnation) {
    replaced = std::exchange(entry.run, live);
  }
  return live;
}

void Registry::Forget(std::string_view model, std::string_view run,
                      int64_t id) {
  std::shared_ptr<LiveRun> forgotten;  // Freed after the lock is released.
  Shard& shard = ShardOf(model);
  const absl::MutexLock lock(shard.mutex);
  const auto runs = shard.models.find(model);
  if (runs == shard.models.end()) return;
  const auto entry = runs->second.find(run);
  if (entry == runs->second.end() || entry->second.run->identity.id != id)
    return;
  forgotten = std::move(entry->second.run);
  runs->second.erase(entry);
  if (runs->second.empty()) shard.models.erase(runs);
}

absl::StatusOr<DictionarySnapshot> Registry::DictionaryOf(
    Transaction& transaction, const RunRow& run) {
  const std::shared_ptr<LiveRun> live = Get(run);
  const size_t before_bytes = live->dictionary.memory_bytes();
  absl::StatusOr<DictionarySnapshot> dictionary =
      live->dictionary.Get(transaction, run);
  const size_t after_bytes = live->dictionary.memory_bytes();
  if (after_bytes > before_bytes) Grew(after_bytes - before_bytes);
  return dictionary;
}

void Registry::Grew(size_t bytes) {
  if (untrimmed_bytes_.fetch_add(bytes) + bytes > slack_bytes_) Trim();
}

void Registry::Trim(size_t max_bytes) {
  untrimmed_bytes_ = 0;
  constexpr int64_t kIdleUs = 15 * kUsPerMinute;
  struct Held {
    std::string model;
    std::string name;
    Entry entry;
  };
  std::vector<Held> held;
  for (Shard& shard : shards_) {
    const absl::MutexLock lock(shard.mutex);
    for (const auto& [model, runs] : shard.models) {
      for (const auto& [name, entry] : runs)
        held.push_back({model, name, entry});
    }
  }
  std::ranges::sort(held, std::greater(),
                    [](const Held& run) { return run.entry.used_us; });
  const int64_t now_us = options_.NowUs();
  size_t bytes = 0;
  size_t kept_bytes = 0;
  for (const auto& [model, name, entry] : held) {
    LiveRun& run = *entry.run;
    // The most recent run stays, however large: it would only be read again.
    const bool is_first = bytes == 0;
    const size_t run_bytes = sizeof(run) + run.dictionary.memory_bytes() +
                             run.imports.memory_bytes() +
                             run.totals.Settle(now_us);
    bytes += run_bytes;
    if ((bytes > max_bytes && !is_first) || now_us - entry.used_us > kIdleUs) {
      Forget(model, name, run.identity.id);
    } else {
      kept_bytes += run_bytes;
    }
  }
  SetGauge(Gauge::kMemoryBytes, kept_bytes, "cache");
}

}  // namespace stepscope
