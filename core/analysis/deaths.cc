#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "core/analysis/incident.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/units.h"
#include "re2/re2.h"

namespace stepscope {
namespace {

std::string SignalName(uint32_t signal) {
  const char* name = sigabbrev_np(static_cast<int>(signal));
  return name != nullptr ? absl::StrCat("SIG", name)
                         : absl::StrCat("signal ", signal);
}

// Without the place in a library's source that some errors begin with.
std::string FirstLine(std::string_view text) {
  static const LazyRE2 kSource = {R"(\[\S+\.(?:cc|cpp|h):\d+\] )"};
  text = text.substr(0, text.find('\n'));
  std::string line(text.substr(0, text.find_last_not_of(". ") + 1));
  RE2::Replace(&line, *kSource, "");
  return line;
}

std::string_view ActionFor(const LaunchReport& report, size_t process) {
  if (FaultOf(report.pulse(process)) != PeerFault::kNone) {
    return "The cause lies with another rank, which has said nothing of it. "
           "Look for one that falls silent, or that has no hook.";
  }
  switch (report.state.states[process]) {
    case RunState::kFailed:
      return "Mend that error, and start the job again.";
    case RunState::kKilled:
      return WasToldToStop(report.pulse(process))
                 ? "Find what sent the signal, such as a scheduler or a user."
                 : "Check its machine's kernel log for the out-of-memory "
                   "killer "
                   "or a crash, and the scheduler's for an eviction.";
    case RunState::kFinished:
      return "Give every rank the same number of batches, or let those that "
             "run "
             "out keep joining the collectives.";
    default:
      return "Check whether its machine is up, and can reach the server.";
  }
}

std::string Loss(const LaunchState::Death& death) {
  if (death.companions == 0) return " The others went on.";
  return absl::StrCat(" ",
                      Counted(death.companions, "other was", "others were"),
                      " lost with it, and the rest went on.");
}

// What became of the others.
std::string Aftermath(const LaunchReport& report, size_t first) {
  size_t ended = 0;
  size_t hung = 0;
  for (size_t i = 0; i < report.launch.size(); ++i) {
    const RunState state = report.state.states[i];
    if (i == first) continue;
    ended += state == RunState::kFailed || state == RunState::kKilled ? 1 : 0;
    hung += state == RunState::kHung ? 1 : 0;
  }
  std::string words;
  if (ended > 0)
    absl::StrAppend(&words, " ", Counted(ended, "other", "others"),
                    " ended after it.");
  if (hung > 0)
    absl::StrAppend(&words, " ",
                    Counted(hung, "other still waits", "others still wait"),
                    " for it.");
  return words;
}

// Whether all met the same end by themselves, so that the first is no cause.
bool IsCommonFate(const LaunchReport& report, size_t first) {
  constexpr int64_t kAtOnceUs = 50'000;
  const auto fate_of = [&](size_t i) {
    const v1::Ending& ending = report.endings[i];
    return std::tuple(
        report.state.states[i], ending.signal(), ending.peer_fault(),
        report.LocationOf(i),
        ending.exception().substr(0, ending.exception().find(':')));
  };
  const std::optional<Pulse::Ending>& own = report.pulse(first).ending;
  for (size_t i = 0; i < report.launch.size(); ++i) {
    const std::optional<Pulse::Ending>& ending = report.pulse(i).ending;
    // A launcher kills the others as it was killed, only later.
    if (fate_of(i) != fate_of(first) ||
        (own && ending && own->state == RunState::kKilled &&
         ending->time_us > own->time_us + kAtOnceUs))
      return false;
  }
  return report.launch.size() > 1;
}

}  // namespace

std::string EndingInWords(const LaunchReport& report, size_t process,
                          std::string_view was) {
  const Pulse& pulse = report.pulse(process);
  const v1::Ending& ending = report.endings[process];
  std::string when = pulse.step ? absl::StrCat(" at step ", *pulse.step) : "";
  if (!pulse.phase.empty())
    absl::StrAppend(&when, " (phase ", pulse.phase, ")");
  switch (report.state.states[process]) {
    case RunState::kFailed:
      return absl::StrCat("failed", when, report.PlaceOf(process),
                          ending.exception().empty() ? "" : ": ",
                          FirstLine(ending.exception()));
    case RunState::kKilled:
      return absl::StrCat(
          was, " killed",
          ending.signal() != 0 ? " by " + SignalName(ending.signal()) : "",
          when, report.PlaceOf(process));
    case RunState::kFinished:
      return absl::StrCat("finished after ", CountOf(pulse.steps, "step"));
    default:
      return absl::StrCat("fell silent", when, ", ",
                          AgeInWords(report.now_us - pulse.heard_us), " ago");
  }
}

Incident DescribeDeath(const LaunchReport& report,
                       const LaunchState::Death& death) {
  const size_t first = death.process;
  const Process& process = report.launch[first];
  Incident incident = {
      .event = absl::StrCat(process.pulse->ending ? "end/" : "silence/",
                            process.start_us, "/", process.pulse->steps, "/",
                            report.names[first]),
      .others_went_on = death.others_went_on};
  v1::Incident& out = incident.described;
  out.set_kind(v1::FINDING_KIND_STOPPED_WORKER);
  *out.mutable_time() = ToTimestamp(death.time_us);
  out.set_action(ActionFor(report, first));
  incident.is_unexplained = FaultOf(*process.pulse) != PeerFault::kNone;
  const std::string own =
      absl::StrCat(report.names[first], " ", EndingInWords(report, first), ".");
  if (!death.others_went_on && IsCommonFate(report, first)) {
    out.set_message(absl::StrCat("All ", FormatCount(report.launch.size()),
                                 " workers ",
                                 EndingInWords(report, first, "were"), "."));
    return incident;
  }
  if (!incident.is_unexplained) incident.blamed = {first};
  out.set_message(
      own + (death.others_went_on ? Loss(death) : Aftermath(report, first)));
  return incident;
}

}  // namespace stepscope
