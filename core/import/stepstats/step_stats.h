// Imports TensorFlow's StepStats. See docs/traces.md.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/cost/graph.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope {

namespace stepstats {
class Decoder;
class Executors;
}  // namespace stepstats

// It remembers the nodes that it has seen, so that a repeated one is skimmed
// and not decoded. Results never depend on that. Use one for one run's steps.
class StepStatsImporter {
 public:
  // Decoding all is slower, and is what tests compare skimming with.
  enum class Mode : bool { kSkim, kDecodeAll };

  explicit StepStatsImporter(SiteTable& sites, Mode mode = Mode::kSkim);
  ~StepStatsImporter();

  // `parts` are the serialized occurrences of one StepStats field, and `graph`
  // is the run's, which only grows. Executor and report events come in the
  // order of their nodes; those of tracers and threads follow.
  //
  // Malformed bytes give INVALID_ARGUMENT, with the cause and its offset in
  // their part, and a limit gives RESOURCE_EXHAUSTED.
  absl::StatusOr<Step> Import(std::span<const std::string_view> parts,
                              const Graph& graph = {},
                              const ImportLimits& limits = {});

  // The same for one occurrence that is cut into pieces anywhere.
  absl::StatusOr<Step> ImportScattered(Pieces pieces, const Graph& graph = {},
                                       const ImportLimits& limits = {});

 private:
  absl::StatusOr<Step> ImportLanes(stepstats::Decoder& decoder,
                                   const Graph& graph);

  SiteTable& sites_;
  Mode mode_;
  std::unique_ptr<stepstats::Executors> executors_;  // For the latest graph.
  size_t last_events_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_
