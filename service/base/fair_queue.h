#ifndef STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_
#define STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_

#include <algorithm>
#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace stepscope {

// Parties take turns, however many items each has waiting. So do a party's
// topics, within its turns. A topic's items leave in order of arrival.
template <typename Item>
class FairQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  size_t size(std::string_view party) const {
    const auto found = parties_.find(party);
    return found == parties_.end() ? 0 : found->second->size;
  }

  void Push(std::string_view party, Item item, std::string_view topic = "") {
    auto found = parties_.find(party);
    if (found == parties_.end()) {
      Party& added = turns_.emplace_back(Party{.name = std::string(party)});
      found = parties_.emplace(added.name, &added).first;
    }
    std::list<Topic>& topics = found->second->topics;
    auto own = std::ranges::find(topics, topic, &Topic::name);
    if (own == topics.end())
      own = topics.insert(own, Topic{.name = std::string(topic)});
    own->items.push_back(std::move(item));
    ++found->second->size;
    ++size_;
  }

  // These two need an item.
  Item& front() { return turns_.front().topics.front().items.front(); }
  Item Pop() {
    Party& party = turns_.front();
    std::list<Topic>& topics = party.topics;
    Item item = std::move(topics.front().items.front());
    topics.front().items.pop_front();
    if (topics.front().items.empty()) {
      topics.pop_front();
    } else {
      topics.splice(topics.end(), topics, topics.begin());
    }
    --size_;
    if (--party.size == 0) {
      parties_.erase(party.name);
      turns_.pop_front();
    } else {
      turns_.splice(turns_.end(), turns_, turns_.begin());
    }
    return item;
  }

 private:
  struct Topic {
    std::string name;
    std::list<Item> items;
  };
  struct Party {
    std::string name;
    std::list<Topic> topics;  // Those with an item.
    size_t size = 0;
  };

  std::list<Party> turns_;  // Those with an item.
  absl::flat_hash_map<std::string_view, Party*> parties_;
  size_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_FAIR_QUEUE_H_
