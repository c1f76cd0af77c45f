#include "core/views/paging.h"

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/views/notes.h"

namespace stepscope {

bool ReplyBudget::Take(size_t bytes) {
  constexpr size_t kTagAndLengthBytes = 6;
  if (bytes + kTagAndLengthBytes > left_bytes_) return false;
  left_bytes_ -= bytes + kTagAndLengthBytes;
  return true;
}

absl::StatusOr<Page> Page::Parse(uint32_t size, std::string_view token,
                                 TableObserver* observer) {
  uint64_t offset = 0;
  // What follows a dot is the observer's business.
  if (!token.empty() &&
      !absl::SimpleAtoi(token.substr(0, token.find('.')), &offset)) {
    return absl::InvalidArgumentError(
        "page_token is not the next_page_token of an earlier reply");
  }
  return Page(offset, size, observer);
}

size_t Page::Finish(size_t begin, size_t wanted, size_t added, size_t total,
                    Notes& notes) {
  size_t next = begin + added;
  if (added == 0 && wanted > 0) {
    // Paging must get past a row that no reply can hold.
    ++next;
    AddNote(
        v1::NOTE_CODE_REPLY_CUT, 1,
        absl::StrCat("Row ", next,
                     " is too large for a reply of 4 MiB and was left out."),
        notes);
  } else if (added < wanted) {
    AddNote(v1::NOTE_CODE_REPLY_CUT, total - next,
            absl::StrCat("The reply was cut at 4 MiB; ",
                         Counted(total - next, "more row is", "more rows are"),
                         " on later pages."),
            notes);
  }
  return next;
}

}  // namespace stepscope
