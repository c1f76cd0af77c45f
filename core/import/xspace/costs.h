#ifndef STEPSCOPE_CORE_IMPORT_XSPACE_COSTS_H_
#define STEPSCOPE_CORE_IMPORT_XSPACE_COSTS_H_

#include <cstdint>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/stats.h"
#include "core/model/op.h"

namespace stepscope::xspace {

// What a trace records of the tensors of one run of a TensorFlow op.
struct Tensors {
  TextId inputs = 0;
  TextId equation = 0;
  TextId output_dims = 0;
  int32_t output_dtype = 0;
};

// Estimates each distinct call's cost once.
class Costs {
 public:
  Costs(const Texts& texts, Trace& trace) : texts_(texts), trace_(trace) {}

  // Counts the anomaly if the type has a rule and the shapes fall short of it.
  std::optional<Cost> Of(StringId type_id, const Tensors& tensors);
  // Counts the anomaly for a run without shapes, if the type has a rule.
  void CountUnknown(StringId type_id);
  // The trace's call for a run with these tensors, which tells their shapes.
  uint32_t CallOf(const Tensors& tensors);

 private:
  using Key = std::tuple<StringId, TextId, TextId, TextId, int32_t>;

  const Texts& texts_;
  Trace& trace_;
  absl::flat_hash_map<Key, std::optional<Cost>> costs_;
  Memo<uint32_t> calls_;
};

}  // namespace stepscope::xspace

#endif  // STEPSCOPE_CORE_IMPORT_XSPACE_COSTS_H_
