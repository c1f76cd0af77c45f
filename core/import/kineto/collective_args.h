#ifndef STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVE_ARGS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVE_ARGS_H_

#include <optional>
#include <string_view>

#include "core/import/json/value.h"
#include "core/model/collective.h"

namespace stepscope::kineto {

// What an event that communicates says of its collective, without the times.
// Nothing for one that only asks or waits for a collective. An all-gather of a
// group of unknown size has the bytes of its input.
std::optional<Collective> ReadCollective(std::string_view name,
                                         json::Value args);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVE_ARGS_H_
