#ifndef STEPSCOPE_CORE_STEP_SITE_TABLE_H_
#define STEPSCOPE_CORE_STEP_SITE_TABLE_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/step/sites.h"
#include "core/step/step.h"

namespace stepscope {

// Keeps each distinct text, op and site once, for any number of steps. Its ids
// are its own, so importers fill it outside every lock. Not thread-safe.
//
// An op of a few bytes on the wire takes hundreds here, and a profile may hold
// a name or a list once that any number of its events use. So the size of a
// request bounds neither memory nor work, and each has an allowance for both.
class SiteTable {
 public:
  // What an event takes on its way from an importer to the store.
  static constexpr size_t kEventBytes = 256;
  // An entry's share of a hash table, which is about half full.
  static constexpr size_t kIndexBytes = 32;

  explicit SiteTable(size_t max_name_bytes = kDefaultMaxNameBytes);

  const Sites& sites() const { return sites_; }
  std::string_view text(TextId id) const { return sites_.texts[id].text; }
  const Site& site(SiteId id) const { return sites_.sites[id]; }
  const SiteOp& op_of(SiteId id) const { return sites_.ops[site(id).op]; }

  // Each gives the id of its argument, or 0 once the allowance is spent.
  TextId InternName(std::string_view raw);  // Cuts and repairs it.
  // An op's inputs are kept whole or not at all.
  TextId InternInputs(std::string_view raw);
  uint32_t InternOp(const SiteOp& op);
  uint32_t InternOutputs(const SiteOutputs& outputs);
  SiteId InternSite(const Site& site);
  // Of the site `id` with `call` in place of its own.
  SiteId InternWithCall(SiteId id, const OpCall& call);
  SiteId InternAllocator(TextId task, TextId name);

  // An importer's last call for a step. It counts the faults of the step's
  // sites, and hashes its set of ops. After an error the table is of no use.
  absl::Status Finish(Step& step);

  // Opens an allowance, for the largest step and all that is new from now on.
  void StartRequest(size_t allowance_bytes);
  bool spent() const { return taken_bytes_ > allowance_bytes_; }
  // For what an importer remembers beside the table.
  void Keep(size_t bytes) {
    kept_bytes_ += bytes;
    taken_bytes_ += bytes;
  }
  // For work on a list. That on a short one is part of any event's.
  void SpendOnList(size_t size, size_t item_bytes) {
    constexpr size_t kShortList = 32;
    taken_bytes_ += (std::max(size, kShortList) - kShortList) * item_bytes;
  }
  size_t memory_bytes() const { return kept_bytes_; }

 private:
  enum Entry : uint8_t {
    kName,
    kInputs,
    kOp,
    kOutputs,
    kSite,
    kSiteWithCall,
    kEntries
  };

  // What Finish needs of a site, in few cache lines.
  struct Traits {
    uint32_t op = 0;
    bool in_tables = false;
    bool has_faults = false;
  };
  struct OpTally {
    uint64_t name_hash = 0;  // Of its name and type. It is stored.
    uint64_t last_step = 0;
  };

  // `add` appends what `hash` stands for, and gives its id.
  uint32_t Intern(Entry kind, uint64_t hash, const auto& add);
  Anomalies FaultsOf(const Site& site) const;

  size_t max_name_bytes_;
  Sites sites_;
  std::array<absl::flat_hash_map<uint64_t, uint32_t>, kEntries> ids_;
  std::vector<uint64_t> text_hashes_;  // Of the raw bytes.
  std::vector<OpTally> op_tallies_;
  std::vector<Traits> traits_;
  uint64_t steps_ = 0;

  size_t kept_bytes_ = 0;
  size_t allowance_bytes_ = SIZE_MAX;
  size_t taken_bytes_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STEP_SITE_TABLE_H_
