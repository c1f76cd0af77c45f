#include "service/query/range_notes.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace stepscope {
namespace {

std::string FormatUs(int64_t time_us) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E*SZ", absl::FromUnixMicros(time_us),
                          absl::UTCTimeZone());
}

}  // namespace

void AddRangeNote(std::string message, Notes& notes) {
  AddNote(v1::NOTE_CODE_OTHER_RANGE, 1, std::move(message), notes);
  PutRangeNotesFirst(notes);
}

void PutRangeNotesFirst(Notes& notes) {
  std::stable_partition(notes.begin(), notes.end(), [](const v1::Note& note) {
    return note.code() == v1::NOTE_CODE_OTHER_RANGE;
  });
}

void NoteStepRange(const Selection& selection, Range used,
                   std::string_view figures, Notes& notes) {
  if (used == selection.Asked()) return;
  constexpr std::string_view kReason =
      "steps over 14 days old are kept only by the UTC day";
  if (!used.empty()) {
    AddRangeNote(absl::StrCat(figures, " are of the steps ", FormatRange(used),
                              ", not of the range asked for: ", kReason, "."),
                 notes);
    return;
  }
  // The range does hold steps.
  notes.erase(std::remove_if(notes.begin(), notes.end(),
                             [](const v1::Note& note) {
                               return note.code() == v1::NOTE_CODE_NO_STEPS;
                             }),
              notes.end());
  AddRangeNote(absl::StrCat(figures, " cannot be had: ", kReason,
                            ", and the range asked for holds no whole day."),
               notes);
}

void NoteOpRange(const Selection& selection, Range used, Owner owner,
                 std::string_view figures, Notes& notes) {
  AddRangeNote(absl::StrCat(figures, " draw on the steps ", FormatRange(used),
                            ", not the range asked for: ",
                            owner == Owner::kWorker ? "a worker's " : "",
                            "ops are kept by the ",
                            CutWindowName(selection, owner), "."),
               notes);
}

void NoteMovedRanks(size_t earlier_attempts, Notes& notes) {
  AddNote(v1::NOTE_CODE_NEWEST_ATTEMPT, earlier_attempts,
          "Ranks are compared only in a run's newest attempt, since a restart "
          "may move them to other machines. --until chooses an earlier one.",
          notes);
}

std::string_view CutWindowName(const Selection& selection, Owner owner) {
  const Range asked = selection.Asked();
  int64_t length_us = 0;
  for (const int64_t time_us : {asked.start_us, asked.end_us}) {
    const Range window = selection.WindowAt(time_us, owner);
    if (window.start_us != time_us)
      length_us = std::max(length_us, window.end_us - window.start_us);
  }
  if (length_us == kUsPerDay) return "UTC day";
  return length_us == kUsPerHour ? "hour" : "minute";
}

std::string FormatRange(Range range) {
  if (range.end_us == kEndOfTimeUs)
    return absl::StrCat("from ", FormatUs(range.start_us), " on");
  if (range.start_us == 0)
    return absl::StrCat("before ", FormatUs(range.end_us));
  return absl::StrCat("from ", FormatUs(range.start_us), " to ",
                      FormatUs(range.end_us));
}

}  // namespace stepscope
