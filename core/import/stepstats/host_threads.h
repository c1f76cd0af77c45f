#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_HOST_THREADS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_HOST_THREADS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/node.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Turns the nodes of /host:CPU into one nesting lane for each thread. The
// runtime's own events are left out, unless no node at all is an op.
class HostThreads {
 public:
  explicit HostThreads(SiteTable& sites) : sites_(sites) {}

  void Add(const LaneName& lane, const Node& node);

  // Appends the lanes and their events.
  void Finish(Step& step) const;

 private:
  struct Span {
    absl::int128 start_ps = 0;
    absl::int128 duration_ps = 0;
    uint32_t host = 0;  // In hosts_.
    uint32_t thread_id = 0;
    std::string_view name;
    std::string_view type;  // Empty unless it is an op.
  };

  SiteTable& sites_;
  const LaneName* last_lane_ = nullptr;
  std::vector<Lane> hosts_;  // What the threads of each lane have in common.
  std::vector<Span> spans_;
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_HOST_THREADS_H_
