#include "service/upkeep/window_update.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/tables/calendar.h"

namespace stepscope {

void WindowUpdate::Add(Window leaf, StatsCalculator&& added) {
  if (const auto held = leaves_.find(leaf); held != leaves_.end()) {
    held->second.Merge(added);
  } else {
    leaves_.emplace(leaf, std::move(added));
  }
}

void WindowUpdate::Add(Window leaf, const StatsCalculator& added) {
  leaves_[leaf].Merge(added);
}

absl::Status WindowUpdate::Read(Transaction& transaction, int64_t run_id) {
  std::map<Window, std::vector<const StatsCalculator*>> additions;
  for (const auto& [leaf, calculator] : leaves_) {
    for (const Level level : kLevels) {
      if (level > leaf.level) break;
      additions[{leaf.worker_id, level, WindowStart(level, leaf.start_us)}]
          .push_back(&calculator);
    }
  }
  for (auto& [window, leaves] : additions) {
    std::string block;
    RETURN_IF_ERROR(ForEachCalculator(transaction, run_id, window.worker_id,
                                      window.span(),
                                      [&](int64_t, std::string_view stored) {
                                        block = stored;
                                        return absl::OkStatus();
                                      }));
    if (targets_.empty() || targets_.back().leaves != leaves ||
        targets_.back().block != block) {
      targets_.push_back({{}, std::move(leaves), std::move(block)});
    }
    targets_.back().windows.push_back(window);
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> WindowUpdate::Merge(const Catalog& catalog) {
  size_t bytes = 0;
  for (auto& [windows, leaves, block] : targets_) {
    if (block.empty() && leaves.size() == 1) {
      block = leaves.front()->Encode(catalog);
    } else {
      StatsCalculator merged;
      if (!block.empty()) {
        ASSIGN_OR_RETURN(merged, StatsCalculator::Decode(block, catalog));
      }
      for (const StatsCalculator* leaf : leaves) merged.Merge(*leaf);
      block = merged.Encode(catalog);
    }
    leaves.clear();
    bytes += windows.size() * block.size();
  }
  leaves_.clear();
  return bytes;
}

void WindowUpdate::Write(Transaction& transaction, int64_t run_id) const {
  for (const Target& target : targets_) {
    for (const Window& window : target.windows)
      PutCalculator(transaction, run_id, window, target.block);
  }
}

}  // namespace stepscope
