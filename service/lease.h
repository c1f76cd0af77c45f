// Ties the life of a server to the jobs that share it. Each `stepscope run`
// holds a shared lock on the lease's file, which the system frees however that
// process ends. So no server is left behind, and none stops under a job.
#ifndef STEPSCOPE_SERVICE_LEASE_H_
#define STEPSCOPE_SERVICE_LEASE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace stepscope {

// Writes the line "HOSTNAME ADDRESS" into the file. Once no other process has
// it locked, this empties it and sends SIGINT to this process, which then
// keeps it locked until it has ended.
absl::Status ServeLease(const std::string& path, std::string_view address);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_LEASE_H_
