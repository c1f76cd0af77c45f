// Notes: how a reply says what was dropped, estimated or looks suspicious.
#ifndef STEPSCOPE_CORE_VIEWS_NOTES_H_
#define STEPSCOPE_CORE_VIEWS_NOTES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/views/aggregate.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

using Notes = google::protobuf::RepeatedPtrField<v1::Note>;

// "1 step was" or "2 steps were", given "step was" and "steps were".
std::string Counted(uint64_t count, std::string_view one,
                    std::string_view many);

void AddNote(v1::NoteCode code, uint64_t count, std::string message,
             Notes& notes);

// The notes that hold for any view of `aggregate`: its anomalies, and whether
// it has no traced steps, a slow warm-up, too many ops, a broken or late graph,
// or mixed hardware.
void AddAggregateNotes(const Aggregate& aggregate, Notes& notes);

// For a view that goes by scopes, source lines or shapes.
void AddCallLimitNote(const Aggregate& aggregate, Notes& notes);

// For an answer that has no traces but those of warm-up.
void AddFirstTracesNote(uint64_t traces, Notes& notes);

// These two add nothing for 0 ops.
void AddShapesChangedNote(uint64_t ops, Notes& notes);
void AddCostEstimatedNote(uint64_t ops, Notes& notes);

// Says that `left_out` things did not fit the reply, unless that is 0. `one`
// and `many` name them: "row", "rows".
void AddReplyCutNote(uint64_t left_out, std::string_view one,
                     std::string_view many, Notes& notes);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_NOTES_H_
