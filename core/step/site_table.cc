#include "core/step/site_table.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "core/base/fingerprint.h"
#include "core/base/hash.h"
#include "core/base/limit_error.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/text.h"

namespace stepscope {
namespace {

// A lane, with its device's occupancy.
constexpr size_t kLaneBytes = 384;

}  // namespace

SiteTable::SiteTable(size_t max_name_bytes) : max_name_bytes_(max_name_bytes) {
  sites_.bindings = std::make_shared<SiteBindings>();
  sites_.texts.Append({});
  text_hashes_.push_back(HashBytes(""));
  InternSite({.op = InternOp({}), .outputs = InternOutputs({})});
}

uint32_t SiteTable::Intern(Entry kind, uint64_t hash, const auto& add) {
  auto& ids = ids_[kind];
  if (const auto found = ids.find(hash); found != ids.end())
    return found->second;
  if (spent()) return 0;
  Keep(kIndexBytes);
  return ids[hash] = add();
}

TextId SiteTable::InternName(std::string_view raw) {
  if (raw.empty()) return 0;
  const uint64_t hash = HashBytes(raw);
  return Intern(kName, hash, [&] {
    CleanName name = CleanUpName(raw, max_name_bytes_);
    Keep(sizeof(name) + sizeof(hash) + name.text.size());
    text_hashes_.push_back(hash);
    return sites_.texts.Append(std::move(name));
  });
}

TextId SiteTable::InternInputs(std::string_view raw) {
  // A list too long to keep is left to the graph.
  if (raw.empty() || raw.size() > 4 * max_name_bytes_ || !IsCleanText(raw))
    return 0;
  const uint64_t hash = HashBytes(raw);
  return Intern(kInputs, hash, [&] {
    Keep(sizeof(CleanName) + sizeof(hash) + raw.size());
    text_hashes_.push_back(hash);
    return sites_.texts.Append({.text = std::string(raw)});
  });
}

uint32_t SiteTable::InternOp(const SiteOp& op) {
  return Intern(kOp, Fingerprint(op.Identity(), op.inputs), [&] {
    Keep(sizeof(op) + sizeof(OpTally));
    // The catalog's copy of its texts.
    taken_bytes_ += text(op.inputs).size();
    for (const TextId name : op.Names()) taken_bytes_ += text(name).size();
    op_tallies_.push_back(
        {IsInterpreted(text(op.type))
             ? 0
             : HashMix(text_hashes_[op.name], text_hashes_[op.type])});
    return sites_.ops.Append(op);
  });
}

uint32_t SiteTable::InternOutputs(const SiteOutputs& outputs) {
  return Intern(kOutputs, Fingerprint(outputs), [&] {
    Keep(sizeof(outputs));
    for (const Shape& shape : outputs.shapes)
      Keep(sizeof(shape) + (shape.dims.size() + 1) * sizeof(int64_t));
    return sites_.outputs.Append(outputs);
  });
}

SiteId SiteTable::InternSite(const Site& site) {
  return Intern(kSite, Fingerprint(site), [&] {
    Keep(sizeof(site) + sizeof(Traits) + sizeof(SiteBindings::Binding));
    // Binding it reads its outputs, which many sites may share.
    const std::vector<Shape>& shapes = sites_.outputs[site.outputs].shapes;
    SpendOnList(shapes.size(), sizeof(Shape));
    for (const Shape& shape : shapes)
      SpendOnList(shape.dims.size(), sizeof(int64_t));
    traits_.push_back({site.op, InTables(sites_.ops[site.op].shown_in),
                       FaultsOf(site).counts != Anomalies().counts});
    return sites_.sites.Append(site);
  });
}

SiteId SiteTable::InternWithCall(SiteId id, const OpCall& call) {
  return Intern(kSiteWithCall, Fingerprint(id, call), [&] {
    // Binding it reads its texts, which many sites may share.
    for (const TextId part : {call.scope, call.source, call.input_shapes})
      SpendOnList(text(part).size() / sizeof(uint64_t), sizeof(uint64_t));
    Site called = site(id);
    called.call = call;
    return InternSite(called);
  });
}

SiteId SiteTable::InternAllocator(TextId task, TextId name) {
  return InternSite(
      {.op = InternOp(
           {.shown_in = ShownIn::kAllocators, .device = task, .name = name})});
}

Anomalies SiteTable::FaultsOf(const Site& site) const {
  Anomalies faults;
  const SiteOp& op = sites_.ops[site.op];
  // The tables have the same record, and count its faults.
  if (op.shown_in == ShownIn::kReport) return faults;
  for (const TextId name : op.Names()) {
    if (sites_.texts[name].cut) faults[Anomaly::kNameCut] = 1;
    if (sites_.texts[name].repaired) faults[Anomaly::kNameRepaired] = 1;
  }
  faults[Anomaly::kBadOutput] = sites_.outputs[site.outputs].misplaced;
  faults[Anomaly::kCostUnknown] = site.cost_unknown ? 1 : 0;
  return faults;
}

absl::Status SiteTable::Finish(Step& step) {
  const size_t step_bytes =
      step.events.size() * kEventBytes + step.lanes.size() * kLaneBytes;
  if (taken_bytes_ + step_bytes > allowance_bytes_) {
    return LimitError("the request, with its events and distinct ops,",
                      allowance_bytes_, "bytes of memory", "--memory-limit");
  }
  const uint64_t number = ++steps_;
  uint64_t op_set_hash = 0;
  bool is_empty = true;
  for (const Event& event : step.events) {
    const Traits traits = traits_[event.site];
    if (traits.has_faults) [[unlikely]] {
      step.anomalies.Merge(FaultsOf(site(event.site)));
    }
    if (!traits.in_tables) continue;
    OpTally& op = op_tallies_[traits.op];
    op_set_hash +=
        std::exchange(op.last_step, number) != number ? op.name_hash : 0;
    is_empty = false;
  }
  step.op_set_hash = op_set_hash;
  if (is_empty) step.anomalies[Anomaly::kEmptyStep] = 1;
  return absl::OkStatus();
}

void SiteTable::StartRequest(size_t allowance_bytes) {
  allowance_bytes_ = allowance_bytes;
  taken_bytes_ = 0;
}

}  // namespace stepscope
