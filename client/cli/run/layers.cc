#include "client/cli/run/layers.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>

namespace stepscope::cli {
namespace {

// Of the time in all layers.
constexpr double kLargestShare = 0.4;

// PyTorch puts a range around the fetch of a batch.
bool IsLayer(std::string_view scope) {
  return scope != "(root)" && !scope.starts_with("enumerate(DataLoader)");
}

}  // namespace

std::vector<Layer> ChooseLayers(
    const google::protobuf::RepeatedPtrField<v1::OpRow>& rows) {
  std::map<std::string_view, double> with_children_us;
  double all_us = 0;
  for (const v1::OpRow& row : rows) {
    const std::string_view scope = row.name();
    if (!IsLayer(scope)) continue;
    all_us += row.self_time_per_step_us();
    for (size_t end = 0; end != scope.npos;) {
      end = scope.find('/', end + 1);
      with_children_us[scope.substr(0, end)] += row.self_time_per_step_us();
    }
  }
  std::map<std::string_view, double> chosen_us;
  for (const v1::OpRow& row : rows) {
    const std::string_view scope = row.name();
    if (!IsLayer(scope)) continue;
    size_t end = scope.find('/', 1);
    while (end != scope.npos &&
           with_children_us[scope.substr(0, end)] > kLargestShare * all_us) {
      end = scope.find('/', end + 1);
    }
    chosen_us[scope.substr(0, end)] += row.self_time_per_step_us();
  }
  std::vector<Layer> layers;
  layers.reserve(chosen_us.size());
  for (const auto& [name, time_us] : chosen_us) {
    const bool is_split = time_us < with_children_us[name];
    layers.push_back(
        {std::string(name) + (is_split ? " (itself)" : ""), time_us});
  }
  std::ranges::stable_sort(layers, std::greater(), &Layer::time_per_step_us);
  return layers;
}

}  // namespace stepscope::cli
