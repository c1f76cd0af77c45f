#include "client/cli/files/push_plan.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/files/file_names.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/import/other_profilers.h"
#include "re2/re2.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormats =
    "an XSpace, the JSON of PyTorch, ONNX Runtime or a TensorFlow timeline, a "
    "StepStats, a RunMetadata or neutral steps";

// A path, and how it came to be looked at.
struct Entry {
  enum Place : uint8_t { kNamed, kInFolder, kInSubfolder };

  fs::path path;
  fs::path name;  // From the folder that was given.
  Place place = kNamed;
};

bool IsStep(Content content) {
  return content == Content::kStepStats || content == Content::kRunMetadata;
}

bool IsEmptyFile(const fs::path& path) {
  std::error_code error;
  return fs::file_size(path, error) == 0;
}

bool CanReadTwice(const fs::path& path) {
  std::error_code error;
  return path != kStandardInput && !fs::is_other(path, error);
}

absl::Status Fault(const std::string& path, std::string_view cause) {
  return InFile(path, absl::InvalidArgumentError(cause));
}

absl::Status NotA(std::string_view wanted, const std::string& path,
                  const ProfileFile& file) {
  const Content content = file.content;
  if (content == Content::kOtherProfiler)
    return Fault(path, RefusalOf(file.profiler));
  if (content == Content::kUtf16)
    return Fault(path, "UTF-16 text; save it as UTF-8");
  if (content == Content::kArchive)
    return Fault(path, "an archive; unpack it, and push the folder");
  return Fault(path, IsEmptyFile(path)
                         ? "the file is empty"
                         : absl::StrCat("not recognised as ", wanted));
}

// Too little may be left of a step for its content to tell what it was.
bool IsNamedLikeAStep(const fs::path& path) {
  const std::string name = path.filename();
  return StepNumberIn(name).has_value() &&
         (absl::StrContains(name, ".pb") || IsEmptyFile(path));
}

// Profilers write HOST.trace.json.gz, HOST.kernel_stats.pb and more beside
// HOST.xplane.pb.
bool IsBesideItsXSpace(const fs::path& path) {
  const std::string name = path.filename();
  std::error_code error;
  for (size_t dot = name.find('.'); dot != std::string::npos;
       dot = name.find('.', dot + 1)) {
    const std::string space =
        path.parent_path() / (name.substr(0, dot) + ".xplane.pb");
    if (fs::exists(space, error)) return true;
    for (const std::string_view suffix : kCompressionSuffixes) {
      if (fs::exists(absl::StrCat(space, suffix), error)) return true;
    }
  }
  return false;
}

absl::StatusOr<std::vector<std::string>> ListFolder(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return Fault(folder, error.message());
  std::ranges::sort(names, NaturalLess);
  return names;
}

class Planner {
 public:
  Planner(const PushInputs& inputs,
          absl::FunctionRef<void(std::string_view)> on_file)
      : inputs_(inputs), on_file_(on_file) {}

  absl::StatusOr<PushPlan> Plan() && {
    if (std::ranges::count(inputs_.paths, kStandardInput) > 1)
      return Fault(std::string(kStandardInput), "it can be read only once");
    if (!inputs_.graph_path.empty()) {
      RETURN_IF_ERROR(AddGraph(inputs_.graph_path));
    }
    for (const std::string& path : inputs_.paths) {
      std::error_code error;
      const Entry entry{.path = path, .name = path};
      const bool is_folder =
          path != kStandardInput && fs::is_directory(path, error);
      Note(entry, is_folder ? AddNamedFolder(path) : AddFile(entry));
    }
    if (!spoiler_.ok() && plan_.traces.empty()) return spoiler_;
    if (!spoiler_.ok() && !plan_.steps.empty()) {
      plan_.steps.clear();
      plan_.faults.emplace_back(
          "so no StepStats or RunMetadata was sent: they go all or none");
    }
    if (inputs_.paths.empty() || !plan_.steps.empty() ||
        !plan_.traces.empty() || !plan_.faults.empty()) {
      return std::move(plan_);
    }
    return WhyNothingGoes();
  }

 private:
  absl::Status WhyNothingGoes() const {
    if (steps_found_ > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("--steps selects none of the steps, which go from ",
                       lowest_step_, " to ", highest_step_));
    }
    return Fault(inputs_.paths.front(),
                 plan_.graph_path.empty()
                     ? "push the .xplane.pb beside it, from which it was made"
                     : "a GraphDef, not a step; give it as --graph");
  }

  void Note(const Entry& entry, const absl::Status& status) {
    if (status.ok()) return;
    plan_.faults.emplace_back(status.message());
    if (entry.place != Entry::kInSubfolder) spoiler_.Update(status);
  }

  void Pass(const Entry& entry, PassOver reason) {
    std::error_code error;
    if (!fs::equivalent(entry.path, plan_.graph_path, error)) {
      plan_.passed_over[reason].push_back(entry.name);
    }
  }

  void PassOtherProfiler(const Entry& entry, std::string_view profiler) {
    const std::string& name = entry.name.native();
    plan_.passed_over[PassOver::kOtherProfiler].push_back(
        absl::StrCat(name, " (", profiler, ")"));
    if (refusal_.empty())
      refusal_ = absl::StrCat(name, " is ", RefusalOf(profiler));
  }

  absl::Status AddGraph(const std::string& path) {
    on_file_(path);
    ASSIGN_OR_RETURN(
        ProfileFile file,
        ReadProfileFile(path, inputs_.max_file_bytes, [](Content content) {
          return content == Content::kGraph;
        }));
    if (file.content != Content::kGraph) {
      return NotA("a GraphDef in binary, text format or JSON", path, file);
    }
    plan_.graph_path = path;
    plan_.graph = std::move(file.payload);
    return absl::OkStatus();
  }

  absl::Status AddNamedFolder(const fs::path& path) {
    const auto found = [this] {
      return steps_found_ + plan_.traces.size() + plan_.faults.size();
    };
    const size_t found_before = found();
    refusal_.clear();
    RETURN_IF_ERROR(AddFolder({.path = path}));
    if (found() > found_before) return absl::OkStatus();
    std::string cause = "no traces or steps in this folder";
    if (!refusal_.empty()) absl::StrAppend(&cause, "; ", refusal_);
    for (const PassOver reason :
         {PassOver::kInSubfolder, PassOver::kOtherChromeTrace,
          PassOver::kUtf16}) {
      if (!plan_.passed_over.contains(reason)) continue;
      absl::StrAppend(&cause, "; passed over, as ", Explain(reason), ": ",
                      plan_.passed_over.at(reason).front());
    }
    return Fault(path, cause);
  }

  absl::Status AddFolder(const Entry& folder) {
    std::error_code error;
    // A link may lead back up, or to a folder that is walked anyway.
    const bool is_new =
        walked_.insert(fs::canonical(folder.path, error)).second;
    if (!is_new && folder.place != Entry::kNamed) {
      Pass(folder, PassOver::kRepeat);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> names,
                     ListFolder(folder.path));
    const Entry::Place place =
        folder.place == Entry::kNamed ? Entry::kInFolder : Entry::kInSubfolder;
    const int64_t steps_before = steps_found_;
    std::vector<Entry> subfolders;
    for (const std::string& name : names) {
      Entry entry{folder.path / name, folder.name / name, place};
      if (name.starts_with('.')) {
        Pass(entry, PassOver::kHidden);
      } else if (fs::is_directory(entry.path, error)) {
        subfolders.push_back(std::move(entry));
      } else {
        Note(entry, AddFolderFile(entry));
      }
    }
    // A timeline is drawn from a StepStats, and keeps less.
    for (const Entry& timeline : std::exchange(timelines_, {})) {
      if (steps_found_ > steps_before) {
        Pass(timeline, PassOver::kTimelineOfSteps);
      } else {
        plan_.traces.push_back({timeline.path, timeline.name});
      }
    }
    for (Entry& subfolder : subfolders) {
      subfolder.place = Entry::kInSubfolder;
      Note(subfolder, AddFolder(subfolder));
    }
    return absl::OkStatus();
  }

  absl::Status AddFolderFile(const Entry& entry) {
    static const LazyRE2 kGraphName = {R"(graph\.(pb|pbtxt|json))"};
    if (!CanReadTwice(entry.path)) {
      Pass(entry, PassOver::kNotAProfile);
    } else if (entry.place != Entry::kInFolder ||
               !RE2::FullMatch(WithoutCompression(entry.name.native()),
                               *kGraphName)) {
      return AddFile(entry);
    } else if (plan_.graph_path.empty()) {
      return AddGraph(entry.path);
    } else {
      Pass(entry, PassOver::kOtherGraph);
    }
    return absl::OkStatus();
  }

  absl::Status AddFile(const Entry& entry) {
    const fs::path& path = entry.path;
    on_file_(path.native());
    const int64_t step =
        StepNumberIn(path.filename().native()).value_or(steps_found_);
    const bool selected = inputs_.steps.Contains(step);
    const bool is_derived = IsBesideItsXSpace(path);
    const auto wanted = [&](Content content) {
      if (IsTrace(content)) return !CanReadTwice(path);
      if (is_derived) return false;
      if (content == Content::kGraph) return entry.place == Entry::kNamed;
      return !IsStep(content) ||
             (selected && entry.place != Entry::kInSubfolder);
    };
    ASSIGN_OR_RETURN(ProfileFile file,
                     ReadProfileFile(path, inputs_.max_file_bytes, wanted));

    if (IsTrace(file.content)) {
      AddTrace(entry, std::move(file));
    } else if (file.content == Content::kOtherProfiler &&
               entry.place != Entry::kNamed) {
      PassOtherProfiler(entry, file.profiler);
    } else if (is_derived && file.content != Content::kOtherProfiler) {
      Pass(entry, PassOver::kMadeFromXSpace);
    } else if (IsStep(file.content)) {
      AddStep(entry, step, std::move(file));
    } else if (file.content == Content::kGraph) {
      OfferGraph(entry, std::move(file.payload));
    } else if (file.content == Content::kOtherChromeTrace) {
      if (entry.place == Entry::kNamed) {
        return Fault(path,
                     "a Chrome trace, but not of PyTorch, ONNX Runtime or a "
                     "TensorFlow timeline; for TensorFlow 2 or JAX, push the "
                     ".xplane.pb");
      }
      Pass(entry, PassOver::kOtherChromeTrace);
    } else if (entry.place == Entry::kNamed ||
               (entry.place == Entry::kInFolder && selected &&
                IsNamedLikeAStep(path))) {
      return NotA(kFormats, path, file);
    } else if (file.content == Content::kUtf16) {
      Pass(entry, PassOver::kUtf16);
    } else {
      Pass(entry,
           IsEmptyFile(path) ? PassOver::kEmpty : PassOver::kNotAProfile);
    }
    return absl::OkStatus();
  }

  void AddTrace(const Entry& entry, ProfileFile file) {
    if (file.content == Content::kTimeline && entry.place != Entry::kNamed) {
      timelines_.push_back(entry);
      return;
    }
    plan_.traces.push_back({entry.path, entry.name});
    if (!file.payload.empty()) plan_.traces.back().file = std::move(file);
  }

  void AddStep(const Entry& entry, int64_t step, ProfileFile file) {
    // They do not say which worker or model they are of.
    if (entry.place == Entry::kInSubfolder) {
      Pass(entry, PassOver::kInSubfolder);
      return;
    }
    lowest_step_ = std::min(lowest_step_, step);
    highest_step_ = std::max(highest_step_, step);
    ++steps_found_;
    if (!inputs_.steps.Contains(step)) return;
    kept_bytes_ += file.payload.size();
    plan_.steps.push_back(
        {entry.path, entry.name, step, HashBytes(file.payload)});
    if (kept_bytes_ <= inputs_.max_kept_bytes || !CanReadTwice(entry.path)) {
      plan_.steps.back().file = std::move(file);
    }
  }

  void OfferGraph(const Entry& entry, std::string graph) {
    if (entry.place == Entry::kNamed && plan_.graph_path.empty()) {
      plan_.graph_path = entry.path;
      plan_.graph = std::move(graph);
    } else {
      Pass(entry, PassOver::kOtherGraph);
    }
  }

  const PushInputs& inputs_;
  const absl::FunctionRef<void(std::string_view)> on_file_;
  PushPlan plan_;
  // The first fault in a file that may have been one of the steps.
  absl::Status spoiler_;
  // These three count the steps that are not selected too.
  int64_t steps_found_ = 0;
  int64_t lowest_step_ = INT64_MAX;
  int64_t highest_step_ = INT64_MIN;
  size_t kept_bytes_ = 0;
  std::set<fs::path> walked_;
  std::string refusal_;  // Of another profiler's file in the named folder.
  std::vector<Entry> timelines_;  // Of the folder that is being listed.
};

}  // namespace

std::string_view Explain(PassOver reason) {
  switch (reason) {
    case PassOver::kNotAProfile:
      return "not profiles";
    case PassOver::kEmpty:
      return "empty";
    case PassOver::kUtf16:
      return "UTF-16 text, which must be saved as UTF-8";
    case PassOver::kHidden:
      return "hidden";
    case PassOver::kOtherChromeTrace:
      return "Chrome traces of other profilers";
    case PassOver::kOtherProfiler:
      return "files of profilers that Stepscope does not read";
    case PassOver::kMadeFromXSpace:
      return "made from the .xplane.pb beside them";
    case PassOver::kTimelineOfSteps:
      return "timelines beside the StepStats that they draw";
    case PassOver::kInSubfolder:
      return "StepStats in a subfolder, which must be pushed by itself";
    case PassOver::kOtherGraph:
      return "graphs not given as --graph";
    case PassOver::kRepeat:
      return "copies of others";
  }
  return "";
}

absl::StatusOr<PushPlan> PlanPush(
    const PushInputs& inputs,
    absl::FunctionRef<void(std::string_view)> on_file) {
  return Planner(inputs, on_file).Plan();
}

void PassOverCopies(PushPlan& plan) {
  const auto is_numbered = [](const PlannedStep& step) {
    return StepNumberIn(fs::path(step.path).filename().native()).has_value();
  };
  std::vector<PlannedStep> steps = std::exchange(plan.steps, {});
  std::map<uint64_t, const PlannedStep*> originals;
  for (const PlannedStep& step : steps) {
    const PlannedStep*& original = originals[step.digest];
    if (original == nullptr || (!is_numbered(*original) && is_numbered(step)))
      original = &step;
  }
  for (PlannedStep& step : steps) {
    if (originals.at(step.digest) == &step) {
      plan.steps.push_back(std::move(step));
    } else {
      plan.passed_over[PassOver::kRepeat].push_back(step.name);
    }
  }
}

absl::StatusOr<ProfileFile> TakeStep(PlannedStep& step) {
  if (auto kept = std::exchange(step.file, std::nullopt)) {
    return *std::move(kept);
  }
  ASSIGN_OR_RETURN(ProfileFile file,
                   ReadProfileFile(step.path, kDefaultMaxFileBytes, IsStep));
  if (!IsStep(file.content))
    return NotA("a StepStats or RunMetadata", step.path, file);
  return file;
}

}  // namespace stepscope::cli
