// The recorded steps of one case, without warm-up, to be drawn from at random.
#ifndef STEPSCOPE_TESTS_EVALUATION_RECORDING_H_
#define STEPSCOPE_TESTS_EVALUATION_RECORDING_H_

#include <cstddef>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/views/aggregate.h"

namespace stepscope {

using Random = std::mt19937_64;

// How a worker differs from the recording.
struct Pace {
  double factor = 1;            // For all its times.
  std::optional<OpId> slow_op;  // A name group.
  double op_factor = 1;
};

// One of the recorded steps, as some worker ran it.
struct Draw {
  size_t step = 0;
  Pace pace;
};

class Recording {
 public:
  // Imports and packs a folder of tests/testdata, as the server would.
  explicit Recording(std::string_view name);

  // With replacement.
  std::vector<Draw> DrawSteps(size_t count, Pace pace, Random& random) const;

  StepFigures FiguresOf(const Draw& draw) const;
  Aggregate AggregateOf(std::span<const Draw> draws) const;

  const Catalog& catalog() const { return catalog_; }
  // The standard deviation of step time over its mean.
  double noise() const;
  // The `count` computing ops whose self time is nearest this `share` of a
  // step.
  std::vector<OpId> OpsNearest(double share, size_t count) const;

 private:
  Catalog catalog_;
  std::vector<StepRecord> steps_;
  Aggregate whole_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_TESTS_EVALUATION_RECORDING_H_
