#include "core/views/row_labels.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/model/anomalies.h"
#include "core/model/op_call.h"
#include "core/model/text.h"
#include "core/record/catalog.h"
#include "core/views/shapes.h"

namespace stepscope {
namespace {

std::string_view OrUnknown(std::string_view name) {
  return name.empty() ? "(unknown)" : name;
}

OpCall CallOf(const Aggregate& aggregate, const Part& part) {
  if (part.call == kNoCall) return {};
  const OpCall& call = aggregate.catalog.call(part.call);
  return call;
}

}  // namespace

ScopeAndPass Locate(const Aggregate& aggregate, const Part& part) {
  if (const OpCall call = CallOf(aggregate, part); call.is_located())
    return {std::string(aggregate.catalog.text(call.scope)), call.pass};
  const Op& op = aggregate.catalog.op(part.op);
  return LocateByName(op.name, TypeOf(op, aggregate.graph), op.kind);
}

bool RowLabeller::makes_groups() const {
  return group_by_ != v1::GROUP_BY_UNSPECIFIED &&
         group_by_ != v1::GROUP_BY_OP && group_by_ != v1::GROUP_BY_SHAPE &&
         group_by_ != v1::GROUP_BY_SCOPE_AND_OP;
}

bool RowLabeller::makes_regions() const {
  return group_by_ == v1::GROUP_BY_NAME_SCOPE ||
         group_by_ == v1::GROUP_BY_SOURCE || group_by_ == v1::GROUP_BY_PASS;
}

Parts::Split RowLabeller::split() const {
  return !picks_all() || group_by_ == v1::GROUP_BY_NAME_SCOPE ||
                 group_by_ >= v1::GROUP_BY_SHAPE
             ? Parts::Split::kByCall
             : Parts::Split::kNot;
}

uint64_t RowLabeller::StepsOf(const Aggregate& aggregate) const {
  const uint64_t all = aggregate.stats.summary().traced_steps();
  const uint64_t with_frames =
      aggregate.stats.anomalies()[Anomaly::kPythonFrames];
  return group_by_ == v1::GROUP_BY_SOURCE && with_frames > 0
             ? std::min(with_frames, all)
             : all;
}

bool RowLabeller::CoversAll(const Aggregate& aggregate) const {
  return picks_all() &&
         StepsOf(aggregate) == aggregate.stats.summary().traced_steps();
}

void RowLabeller::AddNotes(const Aggregate& aggregate, Notes& notes) const {
  if (split() == Parts::Split::kByCall) AddCallLimitNote(aggregate, notes);
  const uint64_t all = aggregate.stats.summary().traced_steps();
  if (const uint64_t steps = StepsOf(aggregate); steps < all) {
    AddNote(v1::NOTE_CODE_NOT_RECORDED, all - steps,
            absl::StrCat("The rows are of the ", steps, " of ", all,
                         " traced steps that have Python frames."),
            notes);
  }
}

std::optional<RowLabel> RowLabeller::Of(const Aggregate& aggregate,
                                        const Part& part) {
  const Op& op = aggregate.catalog.op(part.op);
  if (op_name_ && op.name != *op_name_) return std::nullopt;
  const std::string_view type = TypeOf(op, aggregate.graph);
  ScopeAndPass place;
  std::optional<size_t> matched = 0;
  if (split() == Parts::Split::kByCall) {
    place = Locate(aggregate, part);
    matched = pattern_.Match(place.scope);
    if (!matched) return std::nullopt;
  }
  if (filter_ != nullptr && !filter_->Matches(op.name) &&
      !filter_->MatchesKnown(type) &&
      (group_by_ != v1::GROUP_BY_NAME_SCOPE ||
       !filter_->MatchesKnown(place.scope)))
    return std::nullopt;
  switch (group_by_) {
    case v1::GROUP_BY_TYPE:
      return RowLabel{OrUnknown(type)};
    case v1::GROUP_BY_DEVICE:
      return RowLabel{OrUnknown(op.device)};
    case v1::GROUP_BY_DEVICE_CLASS:
      return RowLabel{classes_.Of(op.device)};
    case v1::GROUP_BY_WORKER:
      return RowLabel();
    case v1::GROUP_BY_PASS:
      return RowLabel{PassName(place.pass)};
    case v1::GROUP_BY_SOURCE: {
      const std::string_view source =
          aggregate.catalog.text(CallOf(aggregate, part).source);
      if (source.empty() &&
          StepsOf(aggregate) < aggregate.stats.summary().traced_steps())
        return std::nullopt;
      return RowLabel{OrUnknown(source)};
    }
    case v1::GROUP_BY_NAME_SCOPE: {
      const std::string_view scope =
          FirstSegments(place.scope, depth_ > 0 ? depth_ : *matched + 1);
      return RowLabel{scope.empty() ? kRootScope
                                    : Folded(Keep(std::string(scope)))};
    }
    case v1::GROUP_BY_SHAPE: {
      const std::string_view shapes = InputShapes(aggregate, part);
      return RowLabel{
          shapes.empty() ? op.name : Keep(absl::StrCat(op.name, " ", shapes)),
          type, op.name, shapes};
    }
    case v1::GROUP_BY_SCOPE_AND_OP: {
      const std::string_view scope = Folded(Keep(std::move(place.scope)));
      // A TensorFlow op's name has its scope already.
      if (!CallOf(aggregate, part).is_located())
        return RowLabel{Folded(op.name), type, Folded(op.name), "", scope};
      return RowLabel{
          scope.empty() ? op.name : Keep(absl::StrCat(scope, "/", op.name)),
          type, op.name, "", scope};
    }
    default:
      return RowLabel{op.name, type};
  }
}

std::string_view RowLabeller::InputShapes(const Aggregate& aggregate,
                                          const Part& part) {
  if (part.call != kNoCall)
    return aggregate.catalog.text(CallOf(aggregate, part).input_shapes);
  if (std::exchange(described_, &aggregate) != &aggregate)
    describing_ops_ = DescribingOps(aggregate);
  return Keep(SteadyInputShapes(aggregate.catalog.op(part.op).name,
                                describing_ops_, aggregate));
}

absl::Status RowLabeller::CheckScope(
    std::initializer_list<const Aggregate*> aggregates) const {
  constexpr size_t kSuggestions = 3;
  constexpr size_t kMostKnown = 10'000;
  constexpr size_t kMaxEchoedBytes = 256;
  if (picks_all()) return absl::OkStatus();
  bool has_ops = false;
  absl::btree_set<std::string> known;
  for (const Aggregate* aggregate : aggregates) {
    const Parts parts(*aggregate, Parts::Split::kByCall);
    for (const Part& part : parts.all()) {
      has_ops = true;
      const std::string scope = Locate(*aggregate, part).scope;
      if (pattern_.Match(scope)) return absl::OkStatus();
      if (known.size() >= kMostKnown) continue;
      for (const std::string_view each : ScopesDownTo(scope))
        known.emplace(each);
    }
  }
  if (!has_ops) return absl::OkStatus();
  // Most often the scope's first segments were left out.
  std::vector<std::string> nearest;
  const std::string ending = absl::StrCat("/", scope_);
  for (const std::string& scope : known) {
    if (scope.ends_with(ending) && nearest.size() < kSuggestions)
      nearest.push_back(scope);
  }
  if (nearest.empty()) {
    nearest = NearestNames(scope_, std::vector(known.begin(), known.end()),
                           kSuggestions);
  }
  return absl::NotFoundError(absl::StrCat(
      "no op of the selected steps is in the scope \"",
      CleanUpName(scope_, kMaxEchoedBytes).text, "\"",
      nearest.empty() ? "" : "; the nearest: ", absl::StrJoin(nearest, ", ")));
}

}  // namespace stepscope
