#include "service/query/label_changes.h"

#include <array>
#include <cstddef>
#include <map>
#include <string_view>

namespace stepscope {
namespace {

// It is new for each `stepscope run`, and so tells nothing.
constexpr std::string_view kLaunchLabel = "launch";

struct Values {
  std::array<std::string_view, 2> of_side;
  bool varies = false;  // Within a side, as `rank` does.
};

}  // namespace

void AddLabelChanges(const Selection& base, const Selection& other,
                     v1::CompareResponse& reply) {
  std::map<std::string_view, Values> labels;
  for (const size_t side : {0, 1}) {
    for (const SelectedRun& run : (side == 0 ? base : other).runs) {
      for (const WorkerRow& worker : run.workers) {
        for (const auto& [key, label] : worker.labels) {
          Values& values = labels[key];
          std::string_view& value = values.of_side[side];
          values.varies |= !value.empty() && value != label.value;
          value = label.value;
        }
      }
    }
  }
  for (const auto& [key, values] : labels) {
    const auto& [base_value, new_value] = values.of_side;
    if (values.varies || base_value == new_value || key == kLaunchLabel)
      continue;
    v1::LabelChange& change = *reply.add_labels();
    change.set_key(key);
    change.set_base_value(base_value);
    change.set_new_value(new_value);
  }
}

}  // namespace stepscope
