#ifndef STEPSCOPE_CORE_ANALYSIS_INCIDENT_H_
#define STEPSCOPE_CORE_ANALYSIS_INCIDENT_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/launch_report.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

struct Incident {
  std::vector<size_t> blamed;  // Processes.
  // The same for as long as it is the same event, whoever is blamed.
  std::string event;
  // Its first death was for want of another, who is yet to fall silent.
  bool is_unexplained = false;
  bool others_went_on = false;
  v1::Incident described;  // Without the attempt and the workers.
};

// Of a launch that has stuck processes. In hangs.cc.
Incident DescribeHang(const LaunchReport& report);
// In deaths.cc.
Incident DescribeDeath(const LaunchReport& report,
                       const LaunchState::Death& death);

// How a process that is not running ended: "was killed by SIGTERM".
std::string EndingInWords(const LaunchReport& report, size_t process,
                          std::string_view was = "was");

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_INCIDENT_H_
