#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTORS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTORS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/cost/graph.h"
#include "core/import/stepstats/costing.h"
#include "core/import/stepstats/decoder.h"
#include "core/import/stepstats/node.h"
#include "core/import/stepstats/report_events.h"
#include "core/model/op.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Turns the executors' nodes, one for each op that ran, into events. It knows
// the nodes of earlier steps by their digests.
class Executors {
 public:
  Executors(SiteTable& sites, Graph graph)
      : sites_(sites), costing_(sites, std::move(graph)) {}

  const Graph& graph() const { return costing_.graph(); }

  void StartStep(bool skims) {
    skims_ = skims;
    runs_.clear();
  }
  // `lane` is the step's lane for `source`.
  absl::Status AddLane(Decoder& decoder, const EncodedLane& source,
                       uint32_t lane, const ReportEvents& report, Step& step);
  // Call it once the step has all its events.
  void AddCosts(const std::vector<bool>& launches, Step& step) {
    costing_.AddCosts(runs_, launches, step);
  }

 private:
  // All of an event but its times.
  struct Known {
    SiteId site = 0;
    uint32_t node = 0;  // Costing's number.
    OpKind kind = OpKind::kCompute;
  };

  Known Learn(const Node& node, const Lane& lane);
  void AddEvent(absl::int128 start_ps, int64_t duration_ps, uint32_t lane,
                Step& step);
  static void Describe(Known known, Costing::Run& run, Step& step);

  SiteTable& sites_;
  Costing costing_;
  absl::flat_hash_map<uint64_t, Known> by_digest_;
  bool skims_ = true;
  std::vector<Costing::Run> runs_;  // Of the current step.
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTORS_H_
