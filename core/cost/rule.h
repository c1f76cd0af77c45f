// What the cost rules share.
#ifndef STEPSCOPE_CORE_COST_RULE_H_
#define STEPSCOPE_CORE_COST_RULE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "core/cost/count.h"
#include "core/cost/op_cost.h"
#include "core/model/op.h"

namespace stepscope {

// What a rule gives. `Work{}` is unknown.
struct Work {
  Count flops;
  Count bytes;
};

// An CostInputs, as rules read it.
class Operands {
 public:
  explicit Operands(const CostInputs& call) : call_(call) {}

  size_t input_count() const { return call_.inputs.size(); }

  // Null unless the rank and every dimension are known.
  const Shape* Input(size_t index) const;
  const Shape* Output(size_t slot) const;

  // Attributes are empty, or `fallback`, when they or the graph are missing.
  std::string_view Text(std::string_view attr) const;
  std::span<const int64_t> Integers(std::string_view attr) const;
  bool Flag(std::string_view attr, bool fallback) const;

  // `flops`, with the bytes of all the known inputs and outputs.
  Work Does(Count flops) const;

 private:
  CostInputs call_;
};

// Unknown for null.
Count Elements(const Shape* shape);
Count Bytes(const Shape* shape);

// Whether NumPy's broadcasting can stretch `from` into `to`.
bool BroadcastsTo(std::span<const int64_t> from, std::span<const int64_t> to);

using Rule = std::function<Work(const Operands&)>;

// By op type, less the decorations that op_cost.cc removes.
using Rules = absl::flat_hash_map<std::string_view, Rule>;

// Matrix multiplies, einsum and convolutions.
void AddContractionRules(Rules& rules);
// Elementwise ops, reductions, pooling, normalisation and optimisers.
void AddElementRules(Rules& rules);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_RULE_H_
