#include "service/base/log.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/log_severity.h"
#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace stepscope {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                  spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

spdlog::logger& Logger() {
  static absl::NoDestructor<spdlog::logger> logger([] {
    spdlog::logger made("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("time=%Y-%m-%dT%H:%M:%S.%eZ level=%l %v",
                     spdlog::pattern_time_type::utc);
    return made;
  }());
  return *logger;
}

// Libraries log bad input as errors, which we report in our own words.
class LibrarySink : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    Log(LogLevel::kDebug, entry.text_message(),
        {{"source", entry.source_basename()}});
  }
};

}  // namespace

void StartLogging(LogLevel level) {
  static absl::NoDestructor<LibrarySink> sink;
  Logger().set_level(ToSpdlog(level));
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
}

std::string LogValue(std::string_view text) {
  const bool plain = !text.empty() && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isgraph(c) && c != '"' && c != '=' && c != '\\';
  });
  return plain ? std::string(text)
               : absl::StrCat("\"", absl::CEscape(text), "\"");
}

void Log(LogLevel level, std::string_view message,
         std::initializer_list<LogField> fields) {
  if (!Logger().should_log(ToSpdlog(level))) return;
  std::string line = absl::StrCat("msg=", LogValue(message));
  for (const LogField& field : fields) {
    std::string_view value = field.value;
    // A socket for both families gives an IPv4 address in IPv6's form.
    if (field.key == "peer" && absl::StrContains(value, '.'))
      absl::ConsumePrefix(&value, "::ffff:");
    absl::StrAppend(&line, " ", field.key, "=", LogValue(value));
  }
  Logger().log(ToSpdlog(level), spdlog::string_view_t(line));
}

}  // namespace stepscope
