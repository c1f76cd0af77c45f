// What a timeline needs of a step, and statistics do not.
#ifndef STEPSCOPE_CORE_RECORD_LAYOUT_H_
#define STEPSCOPE_CORE_RECORD_LAYOUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/model/op.h"

namespace stepscope {

// Empty for a step that was stored in format 1.
struct Layout {
  struct Lane {
    Side side = Side::kHost;
    bool nests = false;
    // Texts, in the table that the step's samples refer to.
    uint32_t device = 0;
    uint32_t name = 0;
  };

  std::vector<Lane> lanes;
  // Few steps are ever drawn, so these stay packed: see placement.h.
  std::string placements;
  std::string collectives;  // See step_collectives.h.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_LAYOUT_H_
