#include "core/import/stepstats/report_events.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/numeric/int128.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/import/tf_labels.h"
#include "core/model/op.h"
#include "core/step/sites.h"

namespace stepscope::stepstats {

ReportEvents::ReportEvents(SiteTable& sites, std::string_view device,
                           uint32_t lane)
    : sites_(sites), lane_(lane) {
  const bool all_streams = absl::StrContains(device, "/stream:all");
  if ((absl::StrContains(device, "/stream") && !all_streams) ||
      absl::StrContains(device, "/host:CPU")) {
    rule_ = Rule::kSkip;
  } else if (all_streams) {
    rule_ = Rule::kKernel;
  } else if (absl::StrContains(device, "/memcpy")) {
    rule_ = Rule::kMemcpy;
  }
}

void ReportEvents::Add(const Node& node, Step& step) const {
  if (rule_ == Rule::kSkip) return;
  const Lane& lane = step.lanes[lane_];
  SiteOp op = {
      .shown_in = ShownIn::kReport, .side = lane.side, .device = lane.device};
  const std::string_view name = node.name;
  const bool is_kernel = rule_ == Rule::kKernel;
  const auto colons = std::ranges::count(name, ':');
  if (rule_ == Rule::kPlain) {
    op.name = sites_.InternName(name);
    op.type = sites_.InternName(tf::ParseExecutorLabel(node.label).type);
  } else if (colons == 0 || colons > (is_kernel ? 1 : 2)) {
    op.name = sites_.InternName(name);
  } else {
    op.name = sites_.InternName(absl::StrCat(
        name.substr(0, name.find(':')), is_kernel ? " [Kernel]" : " [MemCpy]"));
    op.type = sites_.InternName(
        absl::StrCat("gpu:", name.substr(name.rfind(':') + 1)));
  }
  const absl::int128 duration_ps = std::clamp<absl::int128>(
      absl::int128{node.all_end_rel_micros} * kPsPerUs, INT64_MIN, INT64_MAX);
  const MemoryUse memory = {.allocated_bytes = node.memory.allocated_bytes};
  step.events.push_back(
      {.start_ps = node.start_ps,
       .duration_ps = static_cast<int64_t>(duration_ps),
       .lane = lane_,
       .site = sites_.InternSite({.op = sites_.InternOp(op), .memory = memory}),
       .occupies = false});
}

}  // namespace stepscope::stepstats
