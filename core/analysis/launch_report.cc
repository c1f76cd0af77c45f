#include "core/analysis/launch_report.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

const v1::StackFrame* FrameOf(const LaunchReport& report, size_t process) {
  const auto& frames = report.FramesOf(process);
  if (frames.empty()) return nullptr;
  const auto own =
      std::ranges::find(frames, false, &v1::StackFrame::is_library);
  return own != frames.end() ? &*own : &frames[0];
}

}  // namespace

const google::protobuf::RepeatedPtrField<v1::StackFrame>&
LaunchReport::FramesOf(size_t process) const {
  const v1::Stall& stall = stalls[process];
  const bool is_stuck = std::ranges::binary_search(state.stuck, process);
  if (!stall.threads().empty() &&
      (is_stuck || endings[process].frames().empty()))
    return stall.threads(0).frames();
  return endings[process].frames();
}

std::string LaunchReport::LocationOf(size_t process) const {
  const v1::StackFrame* frame = FrameOf(*this, process);
  if (frame == nullptr) return "";
  return absl::StrCat(frame->function(), " (", frame->file(), ":",
                      frame->line(), ")");
}

std::string LaunchReport::PlaceOf(size_t process) const {
  const v1::StackFrame* frame = FrameOf(*this, process);
  if (frame == nullptr) return "";
  return absl::StrCat(" in `", frame->function(), "` (", frame->file(), ":",
                      frame->line(), ")");
}

const v1::PendingCollective* LaunchReport::OldestOf(size_t process) const {
  const v1::Recorder& recorder = stalls[process].recorder();
  return recorder.pending().empty() ? nullptr : &recorder.pending(0);
}

std::string LaunchReport::NamesOf(std::span<const size_t> processes) const {
  constexpr size_t kMostNamed = 4;
  std::vector<std::string> parts;
  const size_t named =
      processes.size() > kMostNamed ? kMostNamed - 1 : processes.size();
  for (const size_t process : processes.first(named))
    parts.emplace_back(names[process]);
  if (named < processes.size())
    parts.push_back(CountOf(processes.size() - named, "other"));
  if (parts.size() < 2) return absl::StrJoin(parts, "");
  return absl::StrCat(absl::StrJoin(parts.begin(), parts.end() - 1, ", "),
                      " and ", parts.back());
}

std::string CollectiveInWords(const v1::PendingCollective& pending) {
  return absl::StrCat(
      pending.name(),
      pending.is_point_to_point() ? "" : " " + FormatCount(pending.sequence()),
      " of group ", pending.group());
}

std::string AgeInWords(int64_t age_us) {
  const int64_t seconds = std::max<int64_t>(age_us + 500'000, 0) / 1'000'000;
  if (seconds < 180) return absl::StrCat(seconds, " s");
  if (seconds < 7200) return absl::StrCat((seconds + 30) / 60, " min");
  return FormatMicros(static_cast<double>(age_us));
}

}  // namespace stepscope
