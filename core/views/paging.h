// Keeps replies within the 4 MiB that gRPC clients accept by default.
#ifndef STEPSCOPE_CORE_VIEWS_PAGING_H_
#define STEPSCOPE_CORE_VIEWS_PAGING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/views/notes.h"
#include "google/protobuf/message.h"
#include "google/protobuf/repeated_ptr_field.h"

namespace stepscope {

// What a reply's lists may take together. The rest of the 4 MiB is for its
// notes and single fields.
inline constexpr size_t kReplyListBytes =
    (size_t{4} << 20) - (size_t{64} << 10);

// The room that is left for lists in a reply.
class ReplyBudget {
 public:
  explicit ReplyBudget(size_t bytes = kReplyListBytes) : left_bytes_(bytes) {}

  // Takes room for a field of `bytes`, if there is enough.
  [[nodiscard]] bool Take(size_t bytes);

  // Adds up to `count` elements to `list`, each made by `fill(index, element)`,
  // and stops before the first that does not fit. Returns how many it added.
  template <typename Element, typename Fill>
  size_t Append(size_t count, google::protobuf::RepeatedPtrField<Element>& list,
                Fill fill) {
    for (size_t index = 0; index < count; ++index) {
      Element& element = *list.Add();
      fill(index, element);
      if (!Take(element.ByteSizeLong())) {
        list.DeleteSubrange(list.size() - 1, 1);
        return index;
      }
    }
    return count;
  }

 private:
  size_t left_bytes_;
};

// Is shown the whole table of which a page was made.
class TableObserver {
 public:
  // A row lasts until the next is asked for.
  using RowAt =
      absl::FunctionRef<const google::protobuf::Message&(size_t index)>;

  virtual ~TableObserver() = default;

  // The page is the rows from `begin`, up to but not including `next`.
  virtual void Observe(size_t begin, size_t next, size_t total,
                       RowAt row_at) = 0;
};

// Some rows of one list, from an offset. What keeps the pages of a changing
// list in step is the service's business.
class Page {
 public:
  // A `size` of 0 is as many rows as fit.
  Page(uint64_t offset, size_t size, TableObserver* observer = nullptr)
      : offset_(offset), size_(size), observer_(observer) {}
  // `token` is an offset, or empty. A bad one is INVALID_ARGUMENT.
  static absl::StatusOr<Page> Parse(uint32_t size, std::string_view token,
                                    TableObserver* observer = nullptr);

  // Adds this page of a list of `total` rows to `rows`, each made by
  // `fill(index in the list, row)`. Notes it if the reply's size cut the page
  // short. Returns the next page's offset, which after the last is `total`.
  template <typename Row, typename Fill>
  [[nodiscard]] size_t Add(size_t total,
                           google::protobuf::RepeatedPtrField<Row>& rows,
                           Notes& notes, Fill fill) const {
    const size_t begin = std::min<uint64_t>(offset_, total);
    const size_t wanted =
        size_ == 0 ? total - begin : std::min(size_, total - begin);
    const size_t added = ReplyBudget().Append(
        wanted, rows,
        [&](size_t index, Row& row) { fill(begin + index, row); });
    const size_t next = Finish(begin, wanted, added, total, notes);
    if (observer_ != nullptr) {
      Row row;
      observer_->Observe(begin, next, total, [&](size_t index) -> const Row& {
        row.Clear();
        fill(index, row);
        return row;
      });
    }
    return next;
  }

  // The same, but returns the next page's token, or nothing after the last.
  template <typename Row, typename Fill>
  [[nodiscard]] std::string Append(
      size_t total, google::protobuf::RepeatedPtrField<Row>& rows, Notes& notes,
      Fill fill) const {
    const size_t next = Add(total, rows, notes, fill);
    return next < total ? absl::StrCat(next) : "";
  }

 private:
  static size_t Finish(size_t begin, size_t wanted, size_t added, size_t total,
                       Notes& notes);

  uint64_t offset_;
  size_t size_;
  TableObserver* observer_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_PAGING_H_
