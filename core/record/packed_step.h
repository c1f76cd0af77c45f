// A step on its way from a StepPacker to a CatalogBuilder.
//
// Stored ids are assigned under the run's lock, and packing must happen outside
// it. So a packer numbers what it sees by itself, as "sites", and the builder
// looks each site up once and remembers the answer.
#ifndef STEPSCOPE_CORE_RECORD_PACKED_STEP_H_
#define STEPSCOPE_CORE_RECORD_PACKED_STEP_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/append_only.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"

namespace stepscope {

// A Variant, spelled out.
struct Site {
  uint32_t op = 0;  // In PackedStep::ops.
  std::vector<Shape> outputs;
  Footprint footprint;
};

// What one builder made of one packer's sites. Only that builder touches it.
struct SiteBindings {
  static constexpr uint32_t kUnbound = UINT32_MAX;

  struct Binding {
    VariantId variant = kUnbound;  // Stays unbound when the catalog is full.
    OpId op = kUnbound;
    OutputsId outputs = kUnlistedOutputs;
  };

  std::shared_ptr<const void> builder_identity;
  std::vector<Binding> sites;
};

// An event whose op came after as many others in its request as a run may hold.
// The packer keeps only a hash of that op, and gives the event a site of
// kOtherOps. That is where it belongs, unless the run has the op from before.
struct SurplusSample {
  uint64_t identity_hash = 0;
  uint32_t sample = 0;
  uint32_t site = 0;
};

struct PackedStep {
  // Its variants and allocators are indexes into `sites`.
  StepRecord record;
  AppendOnly<Op> ops;
  AppendOnly<Site> sites;
  std::shared_ptr<SiteBindings> bindings;
  std::vector<SurplusSample> surplus;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_PACKED_STEP_H_
