#ifndef STEPSCOPE_CORE_IMPORT_COLLECTIVE_NAMES_H_
#define STEPSCOPE_CORE_IMPORT_COLLECTIVE_NAMES_H_

#include <string_view>

#include "core/model/collective.h"

namespace stepscope {

// The kind that an op, a range or a kernel of any library is named after. Call
// it only for what is known to communicate.
CollectiveKind CollectiveKindOf(std::string_view name);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_COLLECTIVE_NAMES_H_
