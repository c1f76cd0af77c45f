// Which ops changed between two sets of traced steps.
#ifndef STEPSCOPE_CORE_ANALYSIS_OP_CHANGES_H_
#define STEPSCOPE_CORE_ANALYSIS_OP_CHANGES_H_

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/change.h"
#include "core/analysis/evidence.h"
#include "core/analysis/uneven_change.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/views/row_labels.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// For a request that chooses rows as v1::CompareRequest does.
absl::StatusOr<RowLabeller> LabellerOfChanges(const auto& request) {
  const v1::GroupBy by = request.group_by();
  if (v1::GroupBy_IsValid(by) && by != v1::GROUP_BY_DEVICE &&
      by != v1::GROUP_BY_DEVICE_CLASS && by != v1::GROUP_BY_WORKER)
    return RowLabeller::For(request);
  return absl::InvalidArgumentError(
      "group_by must be by op, type, name scope, shape, source or pass");
}

// An op's name in a sentence.
inline std::string_view OpInWords(std::string_view name) {
  return name == kModuleOp ? "nn.Module (Python code between ops)" : name;
}

// Whether only one of them has steps with Python frames.
bool FramesDiffer(const Aggregate& a, const Aggregate& b);
// Whether all steps of both have them. Otherwise a function's time per step
// tells how often frames were recorded, and is no change.
bool CanCompareFunctions(const Aggregate& a, const Aggregate& b);

// Points into the two sides, which must outlive it and have traced steps.
class OpChanges {
 public:
  // What an op or a group does in an average step of one side.
  struct Figures {
    bool runs() const { return occurrences > 0; }

    Mean self_time;
    double occurrences = 0;
    // Of self time, were it known which steps make how many calls. Set only if
    // workers run different ops.
    std::optional<double> variance_given_calls;
    std::optional<double> allocated_bytes;
  };

  struct Entry {
    double change_us() const {
      return other.self_time.value - base.self_time.value;
    }

    Side side = Side::kHost;
    std::string_view name;
    std::string_view type;
    std::optional<OpKind> kind;  // Unset when mixed.
    Figures base;
    Figures other;
    v1::Verdict verdict = v1::VERDICT_UNSPECIFIED;
    // The size of the change, less what noise could explain.
    double credible_us = 0;
  };

  OpChanges(const Evidence& base, const Evidence& other,
            RowLabeller labeller = RowLabeller());

  // The greatest credible change first.
  const std::vector<Entry>& entries() const { return entries_; }

  const std::optional<UnevenChange>& uneven() const { return uneven_; }

  void Fill(const Entry& entry, size_t rank, v1::OpChange& out) const;

  // Adds the first few entries that grew (or, for a `sign` of -1, shrank) and
  // that `wanted` accepts.
  template <typename Wanted>
  void FillLeading(
      int sign, Wanted wanted,
      google::protobuf::RepeatedPtrField<v1::OpChange>& out) const {
    constexpr int kLeading = 5;
    for (const Entry& entry : entries_) {
      if (out.size() == kLeading) break;
      if (entry.change_us() * sign <= 0 || !wanted(entry)) continue;
      const size_t rank = out.size() + 1;
      Fill(entry, rank, *out.Add());
    }
  }

 private:
  void Judge();

  RowLabeller labeller_;
  std::optional<UnevenChange> uneven_;
  std::vector<Entry> entries_;
  v1::TimeChange traced_step_time_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_OP_CHANGES_H_
