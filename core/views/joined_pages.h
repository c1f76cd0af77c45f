// For those who put a table's pages together.
#ifndef STEPSCOPE_CORE_VIEWS_JOINED_PAGES_H_
#define STEPSCOPE_CORE_VIEWS_JOINED_PAGES_H_

#include <algorithm>

#include "absl/status/status.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

// Gives the StatusOr of `read`, which joins a table's pages from the first. If
// the server loses the table between two of them, it starts again.
template <typename Read>
auto ReadPagesOfOneTable(Read read) {
  constexpr int kMostTries = 4;
  for (int tries = 1;; ++tries) {
    auto joined = read();
    if (tries == kMostTries || !absl::IsAborted(joined.status())) return joined;
  }
}

// Removes the notes that say that more pages follow.
inline void EraseCutNotes(google::protobuf::RepeatedPtrField<v1::Note>& notes) {
  notes.erase(std::remove_if(notes.begin(), notes.end(),
                             [](const v1::Note& note) {
                               return note.code() == v1::NOTE_CODE_REPLY_CUT;
                             }),
              notes.end());
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_JOINED_PAGES_H_
