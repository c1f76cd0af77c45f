#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_REPORT_EVENTS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_REPORT_EVENTS_H_

#include <cstdint>
#include <string_view>

#include "core/import/stepstats/node.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Gives one lane's nodes as TensorFlow's StatSummarizer sees them, quirks
// included: as events that only the report shows.
class ReportEvents {
 public:
  // `device` names the DeviceStepStats.
  ReportEvents(SiteTable& sites, std::string_view device, uint32_t lane);

  // Appends the node's event to `step`, unless StatSummarizer skips it.
  void Add(const Node& node, Step& step) const;

 private:
  enum class Rule : uint8_t { kSkip, kKernel, kMemcpy, kPlain };

  SiteTable& sites_;
  uint32_t lane_;
  Rule rule_ = Rule::kPlain;
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_REPORT_EVENTS_H_
