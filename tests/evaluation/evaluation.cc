// Prints the evaluation of docs/diagnosis.md as Markdown, and fails if the
// convnet falls out of bounds.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/testing/testdata.h"
#include "tests/evaluation/recording.h"
#include "tests/evaluation/trials.h"

ABSL_FLAG(uint64_t, trials, 1000, "How many for each figure.");
ABSL_FLAG(uint64_t, first_seed, 1'000'000,
          "Of the first trial. Those below 1,000,000 are for tuning.");
ABSL_FLAG(std::vector<std::string>, cases, {},
          "Which recordings; all by default.");

namespace stepscope {
namespace {

constexpr std::string_view kBindingCase = "convnet";
constexpr int kEffectsPercent[] = {6,  7,  8,  9,  10,  12,  15,  20, 25,
                                   30, 40, 50, 75, 100, 150, 200, 300};

struct Figure {
  std::string_view title;
  Trial trial;
  double effect = 0;
  // Its bounds, if any. One with `least` also gets its smallest effect.
  double least = 0;
  double most = 1;
};

constexpr Figure kFigures[] = {
    {"A worker 10% slower is the one accused", FindsStraggler, 0.1, 0.95},
    {"Its hardware is blamed too", BlamesHardware, 0.1},
    {"Anyone is accused in a healthy job", AccusesAnyone, 0, 0, 0.01},
    {"An op 30% slower ranks first", RanksOpFirst, 0.3, 0.95},
    {"Any op is called changed or unclear between equal runs", FlagsAnyOp},
    {"The gate fails a 10% regression", FailsGate, 0.1, 0.95},
    {"The gate fails a 3% regression", FailsGate, 0.03},
    {"The gate fails equal runs", FailsGate, 0, 0, 0.01},
    {"The gate passes equal runs", PassesGate},
    {"A 10% shift is placed within 10 steps", PlacesShift, 0.1, 0.9},
    {"A shift is reported in a steady run", ReportsAnyShift},
};

std::string Percent(double share) {
  return absl::StrFormat("%.1f%%", 100 * share);
}

void PrintRow(const std::vector<std::string>& cells) {
  std::cout << "| " << absl::StrJoin(cells, " | ") << " |\n" << std::flush;
}

std::string SmallestEffect(const Figure& figure, const Recording& recording,
                           Seeds seeds) {
  for (const int percent : kEffectsPercent) {
    if (Rate(figure.trial, recording, percent / 100.0, seeds, figure.least) > 0)
      return absl::StrCat(percent, "%");
  }
  return "none";
}

// Whether the binding case stayed in bounds.
bool Evaluate(const std::vector<std::string>& cases, Seeds seeds) {
  const std::vector<Recording> recordings(cases.begin(), cases.end());
  const auto print = [&](std::string_view title, auto cell_of) {
    std::vector<std::string> cells = {std::string(title)};
    for (size_t i = 0; i < cases.size(); ++i) cells.push_back(cell_of(i));
    PrintRow(cells);
  };
  print("Recording", [&](size_t i) { return "`" + cases[i] + "`"; });
  print("---", [](size_t) { return "---"; });
  print("Noise of step time",
        [&](size_t i) { return Percent(recordings[i].noise()); });
  bool met = true;
  for (const Figure& figure : kFigures) {
    print(figure.title, [&](size_t i) {
      const double rate =
          Rate(figure.trial, recordings[i], figure.effect, seeds);
      if (cases[i] == kBindingCase)
        met &= figure.least <= rate && rate <= figure.most;
      return Percent(rate);
    });
    if (figure.least == 0) continue;
    print(
        absl::StrCat("*Smallest effect for which that holds in ",
                     100 * figure.least, "% of trials*"),
        [&](size_t i) { return SmallestEffect(figure, recordings[i], seeds); });
  }
  return met;
}

int Main() {
  const std::vector<std::string> known(std::begin(kRecordedCases),
                                       std::end(kRecordedCases));
  std::vector<std::string> cases = absl::GetFlag(FLAGS_cases);
  if (cases.empty()) cases = known;
  const Seeds seeds{absl::GetFlag(FLAGS_first_seed),
                    absl::GetFlag(FLAGS_trials)};
  if (seeds.count == 0 || std::ranges::any_of(cases, [&](const auto& name) {
        return std::ranges::count(known, name) == 0;
      })) {
    std::cerr << "--trials must be above 0, and --cases among "
              << absl::StrJoin(known, ",") << "\n";
    return 2;
  }
  if (Evaluate(cases, seeds)) return 0;
  std::cerr << kBindingCase << " is out of bounds\n";
  return 1;
}

}  // namespace
}  // namespace stepscope

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  return stepscope::Main();
}
