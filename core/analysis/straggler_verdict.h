// The headline of a search for stragglers, and what it could not check.
#ifndef STEPSCOPE_CORE_ANALYSIS_STRAGGLER_VERDICT_H_
#define STEPSCOPE_CORE_ANALYSIS_STRAGGLER_VERDICT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Some workers, of whom a sentence names one.
struct SomeWorkers {
  // The slowest is named.
  void Add(std::string_view worker, double worker_slowdown);

  uint64_t count = 0;
  std::string name;
  double slowdown = 0;
};

// What a search found besides stragglers. Counts are of workers.
struct SearchRemarks {
  std::string peer_label;
  uint64_t listed = 0;
  uint64_t scored = 0;

  // These could not be judged.
  uint64_t alone = 0;
  uint64_t too_few_steps = 0;
  uint64_t untraced = 0;
  uint64_t with_extra_work = 0;
  uint64_t maybe_other_role = 0;
  SomeWorkers with_unknown_time;
  SomeWorkers within_noise;
  SomeWorkers of_slower_role;

  // These are slower, but no stragglers.
  SomeWorkers of_busier_role;
  SomeWorkers waiting;

  std::string late_start;  // See DescribeLateStart.

  // These are accused, but may have another role.
  SomeWorkers accused_without_role;
  // How to compare within roles.
  std::string label_advice;
};

// For SearchRemarks::label_advice. `key` is a label that the workers already
// have, or else empty.
std::string LabelAdvice(const v1::Selector& asked, std::string_view key);

// Sets `healthy` and `message`, and adds the notes.
void SetVerdict(const v1::Selector& asked, const SearchRemarks& remarks,
                size_t stragglers, std::span<const v1::StoppedWorker> stopped,
                v1::FindStragglersResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STRAGGLER_VERDICT_H_
