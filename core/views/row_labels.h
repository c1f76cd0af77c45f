// Which row of a table each part of an op goes to.
#ifndef STEPSCOPE_CORE_VIEWS_ROW_LABELS_H_
#define STEPSCOPE_CORE_VIEWS_ROW_LABELS_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/node_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/model/scope.h"
#include "core/views/aggregate.h"
#include "core/views/devices.h"
#include "core/views/name_filter.h"
#include "core/views/notes.h"
#include "core/views/parts.h"
#include "core/views/shapes.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// From the part's call, or else from its op's name.
ScopeAndPass Locate(const Aggregate& aggregate, const Part& part);

struct RowLabel {
  // With the same name and type, two parts are in one row.
  std::string_view name;
  std::string_view type = {};  // Empty for a group.
  // As in v1::OpRow.
  std::string_view op_name = {};
  std::string_view input_shapes = {};
  std::string_view scope = {};
};

// Labels point into it, and into the aggregates that it was shown.
class RowLabeller {
 public:
  explicit RowLabeller(v1::GroupBy group_by = v1::GROUP_BY_OP)
      : group_by_(group_by) {}
  // For a request with the fields of v1::GetOpTableRequest that choose rows.
  static absl::StatusOr<RowLabeller> For(const auto& request) {
    absl::StatusOr<ScopePattern> pattern = ScopePattern::Parse(request.scope());
    if (!pattern.ok()) return pattern.status();
    RowLabeller labeller(request.group_by());
    labeller.scope_ = request.scope();
    labeller.pattern_ = *std::move(pattern);
    labeller.depth_ = request.scope_depth();
    labeller.folds_layers_ = request.fold_layers();
    return labeller;
  }

  // Leaves out ops of other names. `name` must outlive it.
  void PickOp(std::string_view name) { op_name_ = name; }
  // Leaves out ops whose name, type and, by scope, whole scope do not match.
  // `filter` must outlive the calls of Of.
  void PickMatches(const NameFilter& filter) { filter_ = &filter; }

  v1::GroupBy group_by() const { return group_by_; }
  bool picks_all() const { return pattern_.picks_all(); }
  // Whether a row may hold several ops.
  bool makes_groups() const;
  // Whether a row is a part of the program, which holds all that nests in it.
  bool makes_regions() const;
  // What it needs of the parts.
  Parts::Split split() const;

  // The traced steps that its rows are of. By source, those are only the ones
  // with Python frames, if there are any: mostly a few that were captured.
  uint64_t StepsOf(const Aggregate& aggregate) const;
  // Whether its rows hold all of the steps' time, but for idle time.
  bool CoversAll(const Aggregate& aggregate) const;
  // What a reply must say about its rows.
  void AddNotes(const Aggregate& aggregate, Notes& notes) const;

  // Nothing if the part is not picked. With GROUP_BY_WORKER, all
  // have the empty label.
  std::optional<RowLabel> Of(const Aggregate& aggregate, const Part& part);

  // NOT_FOUND, with the nearest scopes, if they have ops and it picks none.
  absl::Status CheckScope(
      std::initializer_list<const Aggregate*> aggregates) const;

 private:
  std::string_view Keep(std::string text) {
    return *kept_.insert(std::move(text)).first;
  }
  std::string_view Folded(std::string_view scope) {
    return folds_layers_ ? Keep(FoldLayers(scope)) : scope;
  }
  std::string_view InputShapes(const Aggregate& aggregate, const Part& part);

  v1::GroupBy group_by_;
  std::optional<std::string_view> op_name_;
  const NameFilter* filter_ = nullptr;
  std::string scope_;
  ScopePattern pattern_;
  uint32_t depth_ = 0;
  bool folds_layers_ = false;
  DeviceClasses classes_;
  absl::node_hash_set<std::string> kept_;
  // DescribingOps of the aggregate whose graph last gave shapes.
  const Aggregate* described_ = nullptr;
  OpsByName describing_ops_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_ROW_LABELS_H_
