// What a step's events were. Steps repeat themselves, so each case is described
// once, as a site, and events name it by its id.
#ifndef STEPSCOPE_CORE_STEP_SITES_H_
#define STEPSCOPE_CORE_STEP_SITES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "core/base/append_only.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/model/text.h"
#include "core/step/step.h"

namespace stepscope {

using SiteOp = BasicOp<TextId>;

// The tensors that one execution gave.
struct SiteOutputs {
  auto Fields() const { return std::tie(shapes, allocated_bytes, misplaced); }

  std::vector<Shape> shapes;             // By OutputIndex.
  std::vector<int64_t> allocated_bytes;  // Never negative.
  // How many had a slot that makes no sense. Each leaves an unknown shape.
  uint32_t misplaced = 0;
};

// One way in which an op ran.
struct Site {
  auto Fields() const {
    return std::tie(op, outputs, memory, cost, transfer_bytes, cost_unknown,
                    call);
  }

  uint32_t op = 0;       // In Sites::ops.
  uint32_t outputs = 0;  // In Sites::outputs, whose first is empty.
  std::optional<MemoryUse> memory;
  std::optional<Cost> cost;
  std::optional<int64_t> transfer_bytes;  // Never negative.
  // Its op has a cost rule, which lacked a shape.
  bool cost_unknown = false;
  OpCall call;
};

// The stored ids that one catalog has given to a table's sites, so that each is
// looked up once. Only that catalog's builder touches them.
struct SiteBindings {
  struct Binding {
    uint32_t variant = kNoIndex;  // Stays so when the catalog is full.
    uint32_t op = kNoIndex;
    uint32_t outputs = kNoIndex;
    uint32_t call = kNoIndex;
  };

  std::shared_ptr<const void> builder;
  std::vector<uint32_t> ops;
  std::vector<Binding> sites;
};

// A snapshot of a SiteTable: cheap to copy, and safe to read while that grows.
struct Sites {
  Op SpellOut(const SiteOp& op) const {
    return op.WithTexts([&](TextId id) { return texts[id].text; });
  }

  AppendOnly<CleanName> texts;
  AppendOnly<SiteOp> ops;
  AppendOnly<SiteOutputs> outputs;
  AppendOnly<Site> sites;
  std::shared_ptr<SiteBindings> bindings;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STEP_SITES_H_
