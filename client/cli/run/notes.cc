#include "client/cli/run/notes.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace stepscope::cli {
namespace {

constexpr char kMarkSteps[] =
    R"( Mark the steps, and run the same command again:
    import stepscope
    profiler = stepscope.Profiler("my-model")
    for batch in loader:
        with profiler.step():
            train(batch))";

// By a line's first word, its second and third.
using Lines = std::map<std::string, std::multimap<std::string, std::string>>;

Lines Read(const std::string& path) {
  Lines lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::vector<std::string> words = absl::StrSplit(line, '\t');
    words.resize(3);
    lines[words[0]].emplace(std::move(words[1]), std::move(words[2]));
  }
  return lines;
}

}  // namespace

JobNotes::JobNotes() {
  std::error_code error;
  std::string path = std::filesystem::absolute(
      std::filesystem::temp_directory_path(error) / "stepscope-run-XXXXXX",
      error);
  if (close(mkstemp(path.data())) == 0) path_ = std::move(path);
}

JobNotes::~JobNotes() { unlink(path_.c_str()); }

std::set<std::string> JobNotes::Models(std::string_view server) const {
  std::set<std::string> models;
  Lines lines = Read(path_);
  for (const auto& [model, its_server] : lines["model"]) {
    if (its_server == server) models.insert(model);
  }
  return models;
}

std::string JobNotes::ExplainNoSteps(std::string_view server) const {
  Lines lines = Read(path_);
  const auto& imported = lines["imported"];
  if (!lines["problem"].empty())
    return absl::StrCat("In the job, ", lines["problem"].begin()->first, ".");
  for (const auto& [model, its_server] : lines["model"]) {
    if (its_server == server) continue;
    return absl::StrCat("The job's own hook pushes to ", its_server,
                        ". Give that to --server for a verdict.");
  }
  if (!lines["model"].empty()) {
    return "The job had a hook, but ended before a step was stored. If it "
           "ran any, its warnings above say why.";
  }
  if (imported.contains("jax") || imported.contains("tensorflow")) {
    return absl::StrCat(
        "The job never called Keras's `fit` or stepped a PyTorch optimizer, "
        "and nothing shows where a step of a JAX or TensorFlow loop begins.",
        kMarkSteps);
  }
  if (imported.contains("torch")) {
    return absl::StrCat(
        "No optimizer of `torch.optim` finished a step, and that is how the "
        "steps of a PyTorch loop are found. The job may have ended early, or "
        "it infers, or updates its weights in another way.",
        kMarkSteps);
  }
  if (!lines["python"].empty())
    return "The job imported none of PyTorch, Keras, TensorFlow and JAX.";
  return "The job started no Python on this host that has the stepscope "
         "package. Install that in the job's environment with pip, without "
         "--target or --editable. Ranks on other hosts or in containers also "
         "need this process's STEPSCOPE_ variables, and a --server that they "
         "can reach.";
}

}  // namespace stepscope::cli
