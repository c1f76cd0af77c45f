#ifndef STEPSCOPE_TESTS_FUZZ_PIPELINE_H_
#define STEPSCOPE_TESTS_FUZZ_PIPELINE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/formats/formats.h"
#include "core/import/trace/split.h"
#include "core/record/catalog_builder.h"
#include "core/record/step_collectives.h"
#include "core/record/step_record.h"
#include "core/step/step.h"
#include "core/views/aggregate.h"
#include "service/registry/import_caches.h"

namespace stepscope::fuzz {

// Takes the steps of one input the server's way, from measuring to the views,
// and aborts if anything is lost between its stages.
class Pipeline {
 public:
  // The size of the input decides whether the catalog soon fills, and whether
  // the views, which are slow, are drawn.
  explicit Pipeline(std::string_view input);

  Graph& graph() { return aggregate_.graph; }
  // `bytes` may be a serialized v1::DeviceProperties.
  void SetDevice(std::string_view bytes);
  SiteCache& cache() { return cache_; }

  // Returns the step as it would be stored.
  std::string Add(const Step& step);
  // Checks too that the neutral form gives the same steps.
  void AddSteps(const SplitTrace& split);
  void AddTrace(TraceFormat format, std::string_view bytes);

  void Finish();

 private:
  static constexpr size_t kMaxNameBytes = 128;

  bool draws_views_;
  SiteCache cache_{kMaxNameBytes};
  CatalogBuilder builder_;
  CatalogBuilder loaded_;  // From the chunks of `builder_`.
  Aggregate aggregate_;
  int64_t steps_ = 0;
};

// Whether two blocks differ at most in order, as a sketch's buckets may.
bool SameButForOrder(std::string a, std::string b);

// Stores, loads, merges and translates the aggregate's calculator.
void CheckCalculator(const Aggregate& aggregate);

// Draws every view of an aggregate. None may hold NaN, infinity or invalid
// UTF-8.
void CheckViews(const Aggregate& aggregate);

// An importer's error must blame the input, and say why.
void CheckRefusal(const absl::Status& status);

// Matches two ranks that had these collectives, and draws their table.
void CheckCollectives(const StepFigures& figures, const StepCollectives& own);

// Fails only if the record is damaged.
absl::Status CheckTimeline(const StepRecord& record, const Catalog& catalog);

}  // namespace stepscope::fuzz

#endif  // STEPSCOPE_TESTS_FUZZ_PIPELINE_H_
