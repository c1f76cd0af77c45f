// Finds a worker that changed more than the others of its run. An average over
// workers hides that twice: it divides the change, and counts it as noise.
#ifndef STEPSCOPE_CORE_ANALYSIS_UNEVEN_CHANGE_H_
#define STEPSCOPE_CORE_ANALYSIS_UNEVEN_CHANGE_H_

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/analysis/evidence.h"
#include "core/views/notes.h"

namespace stepscope {

// Times are a worker's own time in an average traced step.
struct UnevenChange {
  // They differ if the worker has no namesake on the other side.
  std::string_view base_worker;
  std::string_view new_worker;
  double base_us = 0;
  double new_us = 0;
  // The size of the part of its change that most workers do not share.
  double excess_us = 0;
  size_t changed_workers = 0;  // It and the others that stand out in that way.
  size_t traced_workers = 0;   // Of the side that has more.
};

// The greatest one. Needs the workers of both sides, and points into them.
std::optional<UnevenChange> FindUnevenChange(const Evidence& base,
                                             const Evidence& other);

void AddUnevenChangeNote(const UnevenChange& change, Notes& notes);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_UNEVEN_CHANGE_H_
