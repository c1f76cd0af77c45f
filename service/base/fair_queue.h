#ifndef STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_
#define STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace stepscope {

// Each party's items leave in order of arrival, and parties take turns, however
// many items each has waiting.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  size_t size(std::string_view party) const {
    const auto found = parties_.find(party);
    return found == parties_.end() ? 0 : found->second->items.size();
  }

  void Push(std::string_view party, Item item) {
    auto found = parties_.find(party);
    if (found == parties_.end()) {
      Party& added = turns_.emplace_back(Party{.name = std::string(party)});
      found = parties_.emplace(added.name, &added).first;
    }
    found->second->items.push_back(std::move(item));
    ++size_;
  }

  // These two need an item.
  Item& front() { return turns_.front().items.front(); }
  Item Pop() {
    Party& party = turns_.front();
    Item item = std::move(party.items.front());
    party.items.pop_front();
    --size_;
    if (party.items.empty()) {
      parties_.erase(party.name);
      turns_.pop_front();
    } else {
      turns_.splice(turns_.end(), turns_, turns_.begin());
    }
    return item;
  }

 private:
  struct Party {
    std::string name;
    std::list<Item> items;
  };

  std::list<Party> turns_;  // Those with an item.
  absl::flat_hash_map<std::string_view, Party*> parties_;
  size_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_
