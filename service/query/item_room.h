#ifndef STEPSCOPE_SERVICE_QUERY_ITEM_ROOM_H_
#define STEPSCOPE_SERVICE_QUERY_ITEM_ROOM_H_

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "service/registry/context.h"

namespace stepscope {

// Reserves a query's memory for the most items of one kind that it holds at
// once. Cheap enough to call for every item.
class ItemRoom {
 public:
  ItemRoom(Context& context, size_t item_bytes)
      : context_(context), item_bytes_(item_bytes) {}

  absl::Status Reserve(size_t items) {
    if (items <= items_) return absl::OkStatus();
    // Asked for at once, what can never fit is refused.
    if (items * item_bytes_ > context_.options.Memory().large_work_bytes)
      return context_.reserve_memory(items * item_bytes_);
    items += items / 4;
    return context_.reserve_memory((items - std::exchange(items_, items)) *
                                   item_bytes_);
  }

 private:
  Context& context_;
  const size_t item_bytes_;
  size_t items_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_ITEM_ROOM_H_
