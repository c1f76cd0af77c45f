// How a reply says that some figures are not of the range that was asked for.
#ifndef STEPSCOPE_SERVICE_QUERY_RANGE_NOTES_H_
#define STEPSCOPE_SERVICE_QUERY_RANGE_NOTES_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "core/views/notes.h"
#include "service/query/selection.h"
#include "service/tables/calendar.h"

namespace stepscope {

// Adds a note that comes before those of any other code.
void AddRangeNote(std::string message, Notes& notes);
// Restores that order after notes have been merged.
void PutRangeNotesFirst(Notes& notes);

// Says so if ExactRange gave `used` in place of the range asked for. `figures`
// begins the sentence: "These figures".
void NoteStepRange(const Selection& selection, Range used,
                   std::string_view figures, Notes& notes);

// Says that `figures` are of `used`, some whole windows of `owner`.
void NoteOpRange(const Selection& selection, Range used, Owner owner,
                 std::string_view figures, Notes& notes);

// Says that ranks were compared without some earlier attempts.
void NoteMovedRanks(size_t earlier_attempts, Notes& notes);

// "minute", "hour" or "UTC day": the longer of the windows that the ends of the
// range asked for fall into.
std::string_view CutWindowName(const Selection& selection, Owner owner);

// Such as "from 2025-01-31T09:00:00Z on".
std::string FormatRange(Range range);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_RANGE_NOTES_H_
