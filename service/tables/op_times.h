// What a comparison needs of a traced step: its figures, and each variant's
// calls and self time. That is a byte or two an op, however often it runs.
#ifndef STEPSCOPE_SERVICE_TABLES_OP_TIMES_H_
#define STEPSCOPE_SERVICE_TABLES_OP_TIMES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"

namespace stepscope {

std::string EncodeOpTimes(const StepRecord& step, const Catalog& catalog);

// A variant's samples share its self time evenly, and have no place in the
// step. Reuses the memory of `step`. `most_samples` bounds what a damaged block
// allocates; the default is more than a request can hold.
absl::Status DecodeOpTimes(std::string_view block, const Catalog& catalog,
                           StepRecord& step, uint32_t most_samples = 1 << 26);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_OP_TIMES_H_
