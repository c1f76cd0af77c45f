#include "core/analysis/finding.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/views/notes.h"
#include "core/views/units.h"

namespace stepscope {

std::string PartOfStep(double part_us, double step_us) {
  return absl::StrFormat("%s of each %s step (%s)", FormatMicros(part_us),
                         FormatMicros(step_us),
                         FormatFraction(part_us / step_us));
}

v1::Finding& AddFinding(v1::FindingKind kind, std::string message,
                        std::string_view action, Findings& findings) {
  v1::Finding& finding = findings.emplace_back();
  finding.set_kind(kind);
  finding.set_message(std::move(message));
  finding.set_action(action);
  return finding;
}

void SetStake(double stake_us, double step_us, v1::Finding& finding) {
  finding.set_time_at_stake_per_step_us(stake_us);
  if (step_us > 0) finding.set_step_fraction(stake_us / step_us);
}

void NameOps(const OpTimes& times, v1::Finding& finding) {
  constexpr size_t kNamed = 3;
  std::vector<std::pair<double, std::string_view>> ops;
  ops.reserve(times.size());
  for (const auto& [name, time] : times) ops.emplace_back(-time, name);
  const size_t count = std::min(kNamed, ops.size());
  std::ranges::partial_sort(ops, ops.begin() + count);
  for (size_t i = 0; i < count; ++i) finding.add_ops(ops[i].second);
}

void NameOps(const google::protobuf::RepeatedPtrField<v1::OpChange>& ops,
             v1::Finding& finding) {
  OpTimes times;
  for (const v1::OpChange& op : ops) times[op.name()] = -1.0 * op.rank();
  NameOps(times, finding);
}

void SetFindings(Findings findings, v1::GetFindingsResponse& reply) {
  reply.clear_findings();
  for (v1::Finding& finding : findings) {
    finding.set_rank(reply.findings_size() + 1);
    *reply.add_findings() = std::move(finding);
  }
  if (findings.empty()) return;
  reply.set_healthy(false);
  reply.set_message(
      absl::StrCat(Counted(findings.size(), "finding needs", "findings need"),
                   " attention."));
}

}  // namespace stepscope
