#include "core/analysis/finding.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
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

}  // namespace stepscope
