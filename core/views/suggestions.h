// Commands that an answer suggests, which must work as they are typed.
#ifndef STEPSCOPE_CORE_VIEWS_SUGGESTIONS_H_
#define STEPSCOPE_CORE_VIEWS_SUGGESTIONS_H_

#include <string>
#include <string_view>

#include "google/protobuf/timestamp.pb.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

// These give a flag with a space before it.
std::string ShellFlag(std::string_view name, std::string_view value);
std::string ShellFlag(std::string_view name,
                      const google::protobuf::Timestamp& time);

// For the commands that take no range, or no workers either.
v1::Selector WithoutRange(v1::Selector selector);
v1::Selector WholeRun(std::string_view model, std::string_view run);

// The same run and range, of one worker.
v1::Selector OfWorker(v1::Selector selector, std::string_view worker);

// "`stepscope top net --run first --since ...`", about the steps that
// `selector` picks. `argument` is a number that follows the model.
std::string Suggest(std::string_view command, const v1::Selector& selector,
                    std::string_view flags = "",
                    std::string_view argument = "");

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_SUGGESTIONS_H_
