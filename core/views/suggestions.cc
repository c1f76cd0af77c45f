#include "core/views/suggestions.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

std::string ShellWord(std::string_view text) {
  if (!text.empty() && std::ranges::all_of(text, [](char c) {
        return absl::ascii_isalnum(c) || absl::StrContains("-_./:=", c);
      }))
    return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

std::string FlagsOf(const v1::Selector& selector) {
  std::string flags;
  if (!selector.run().empty()) flags += ShellFlag("--run", selector.run());
  for (const std::string& worker : selector.workers())
    flags += ShellFlag("--worker", worker);
  const std::map<std::string, std::string> labels(selector.labels().begin(),
                                                  selector.labels().end());
  for (const auto& [key, value] : labels)
    flags += ShellFlag("--label", absl::StrCat(key, "=", value));
  if (selector.has_start_time())
    flags += ShellFlag("--since", selector.start_time());
  if (selector.has_end_time())
    flags += ShellFlag("--until", selector.end_time());
  if (selector.skip_warmup()) flags += " --skip-warmup";
  return flags;
}

}  // namespace

std::string ShellFlag(std::string_view name, std::string_view value) {
  return absl::StrCat(" ", name, " ", ShellWord(value));
}

std::string ShellFlag(std::string_view name,
                      const google::protobuf::Timestamp& time) {
  return ShellFlag(name, google::protobuf::util::TimeUtil::ToString(time));
}

v1::Selector WithoutRange(v1::Selector selector) {
  selector.clear_start_time();
  selector.clear_end_time();
  return selector;
}

v1::Selector WholeRun(std::string_view model, std::string_view run) {
  v1::Selector selector;
  selector.set_model(model);
  selector.set_run(run);
  return selector;
}

v1::Selector OfWorker(v1::Selector selector, std::string_view worker) {
  selector.clear_labels();
  selector.clear_workers();
  selector.add_workers(worker);
  return selector;
}

std::string Suggest(std::string_view command, const v1::Selector& selector,
                    std::string_view flags, std::string_view argument) {
  const std::string arguments = absl::StrCat(
      " ", ShellWord(selector.model()), argument.empty() ? "" : " ", argument);
  const std::string all_flags = absl::StrCat(FlagsOf(selector), flags);
  // Such a model would be taken for a flag.
  return absl::StrCat("`stepscope ", command,
                      selector.model().starts_with('-')
                          ? absl::StrCat(all_flags, " --", arguments)
                          : arguments + all_flags,
                      "`");
}

}  // namespace stepscope
