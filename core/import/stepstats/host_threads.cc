#include "core/import/stepstats/host_threads.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/import/op_kind.h"
#include "core/import/tf_labels.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/sites.h"

namespace stepscope::stepstats {

void HostThreads::Add(const LaneName& lane, const Node& node) {
  if (std::exchange(last_lane_, &lane) != &lane) {
    hosts_.push_back({.device = sites_.InternName(lane.text),
                      .task = sites_.InternName(lane.task),
                      .nests = true});
  }
  const tf::Annotation op = tf::ParseAnnotation(node.name);
  spans_.push_back(
      {.start_ps = node.start_ps,
       .duration_ps = node.duration_ps,
       .host = static_cast<uint32_t>(hosts_.size() - 1),
       .thread_id = node.thread_id,
       .name = op.name,
       .type = op.name.starts_with("Iterator::") ? "Dataset" : op.type});
}

void HostThreads::Finish(Step& step) const {
  const bool has_ops = std::ranges::any_of(
      spans_, [](const Span& span) { return !span.type.empty(); });
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> lanes;
  for (const Span& span : spans_) {
    if (has_ops && span.type.empty()) {
      ++step.anomalies[Anomaly::kRuntimeEventsSkipped];
      continue;
    }
    if (!AdmitDuration(span.duration_ps, step.anomalies)) continue;
    const auto [lane, is_new] =
        lanes.try_emplace({span.host, span.thread_id}, step.lanes.size());
    const Lane& thread = hosts_[span.host];
    if (is_new) {
      step.lanes.emplace_back(thread).name =
          sites_.InternName(absl::StrCat("thread ", span.thread_id));
    }
    const SiteOp op = {.shown_in = ShownIn::kTables,
                       .kind = KindOfOpType(span.type),
                       .device = thread.device,
                       .name = sites_.InternName(span.name),
                       .type = sites_.InternName(span.type)};
    step.events.push_back(
        {.start_ps = span.start_ps,
         .duration_ps = static_cast<int64_t>(span.duration_ps),
         .lane = lane->second,
         .site = sites_.InternSite({.op = sites_.InternOp(op)}),
         .kind = op.kind});
  }
}

}  // namespace stepscope::stepstats
