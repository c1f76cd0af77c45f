// What a rank's process groups tell of its job.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_PROCESS_GROUPS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_PROCESS_GROUPS_H_

#include <cstdint>
#include <string>

#include "core/import/json/value.h"

namespace stepscope::kineto {

// A name that the ranks of one pipeline stage share, from a trace's
// `distributedInfo`. Empty if its groups do not set any ranks apart.
std::string PeerGroupOf(json::Value distributed_info);

// See TraceOrigin::only_group_size.
uint32_t OnlyGroupSize(json::Value distributed_info);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_PROCESS_GROUPS_H_
