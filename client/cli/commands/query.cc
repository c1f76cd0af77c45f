#include "client/cli/commands/query.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/render/units.h"
#include "client/cpp/channel.h"
#include "core/views/suggestions.h"
#include "google/protobuf/json/json.h"

namespace stepscope::cli {
namespace {

void AddNotes(Notes::const_iterator begin, Notes::const_iterator end,
              Page& page) {
  if (begin != end) page.AddGap();
  for (auto note = begin; note != end; ++note)
    page.AddLine(absl::StrCat("Note: ", note->message()));
}

std::string Remarks(const Notes& notes) {
  Page page(kUnlimitedWidth);
  AddNotes(notes.begin(), notes.end(), page);
  return page.text();
}

}  // namespace

std::string ConnectionFlags(const ServerOptions& server) {
  const absl::StatusOr<std::string> usual = push_internal::FindServer("");
  std::string flags;
  if (!usual.ok() || *usual != server.address)
    flags = ShellFlag("--server", server.address);
  const Credentials& own = server.credentials;
  if (own.tls) flags += " --tls";
  for (const auto& [flag, path] : {std::pair("--token-file", own.token_file),
                                   {"--tls-ca", own.tls_ca},
                                   {"--tls-client-cert", own.tls_client_cert},
                                   {"--tls-client-key", own.tls_client_key}}) {
    if (!path.empty()) flags += ShellFlag(flag, path);
  }
  return flags;
}

absl::StatusOr<Output> Present(const Query& query,
                               const google::protobuf::Message& reply,
                               const Notes& notes,
                               absl::FunctionRef<void(Page&)> draw,
                               absl::FunctionRef<std::string()> csv) {
  if (query.format == Format::kJson) return PresentJson(reply);
  if (query.format == Format::kCsv) return Output{csv(), Remarks(notes)};
  Page page =
      query.format == Format::kMarkdown ? Page::Markdown() : Page(query.width);
  page.set_command_flags(ConnectionFlags(query.server.options()));
  const auto rest =
      std::find_if(notes.begin(), notes.end(), [](const v1::Note& note) {
        return note.code() != v1::NOTE_CODE_OTHER_RANGE;
      });
  AddNotes(notes.begin(), rest, page);
  page.AddGap();
  draw(page);
  AddNotes(rest, notes.end(), page);
  return Output{.text = page.text()};
}

absl::StatusOr<Output> PresentJson(const google::protobuf::Message& reply) {
  Output output;
  RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      reply, &output.text,
      {.add_whitespace = true, .preserve_proto_field_names = true}));
  return output;
}

Output PresentText(std::string_view text, const Notes& notes) {
  return {PrintableLines(text), Remarks(notes)};
}

absl::StatusOr<Output> PresentFile(std::string bytes, const Notes& notes,
                                   const std::string& path) {
  if (path.empty()) return Output{std::move(bytes), Remarks(notes)};
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file)
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
  return Output{.remarks = Remarks(notes)};
}

std::string CountSteps(uint64_t traced_steps, uint64_t timed_steps) {
  if (timed_steps == 0) return CountOf(traced_steps, "traced step");
  return absl::StrCat(CountOf(timed_steps, "timed step"), " and ",
                      FormatCount(traced_steps), " traced");
}

std::string Title(const Query& query, std::string_view steps,
                  const v1::TimeRange& range) {
  const v1::Selector& selector = query.selector;
  std::string title = selector.model();
  if (!selector.run().empty()) {
    absl::StrAppend(&title, ", run ", selector.run());
  }
  if (!selector.workers().empty()) {
    absl::StrAppend(&title, ", worker ",
                    absl::StrJoin(selector.workers(), ", "));
  }
  // Nothing of the range is kept in the detail that the answer needs.
  if (range.has_end_time() &&
      ToTime(range.start_time()) == ToTime(range.end_time()))
    return title + ": no steps to go by";
  absl::StrAppend(&title, ": ", steps);
  if (selector.has_start_time() && range.has_start_time()) {
    absl::StrAppend(&title, " since ", FormatTimestamp(range.start_time()));
  }
  if (selector.has_end_time() && range.has_end_time()) {
    absl::StrAppend(&title, " until ", FormatTimestamp(range.end_time()));
  }
  if (selector.skip_warmup()) title += ", without warm-up";
  return title;
}

void AddHiddenCount(uint64_t shown, uint64_t total, Page& page) {
  if (total <= shown) return;
  page.AddLine(absl::StrCat(CountOf(total - shown, "more row"),
                            " hidden; --limit 0 shows all."));
}

absl::Time ToTime(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixSeconds(timestamp.seconds()) +
         absl::Nanoseconds(timestamp.nanos());
}

void SetTimestamp(absl::Time time, google::protobuf::Timestamp& timestamp) {
  const timespec parts = absl::ToTimespec(time);
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
}

std::string FormatTimestamp(const google::protobuf::Timestamp& timestamp) {
  return FormatUtc(ToTime(timestamp));
}

std::string FormatState(v1::RunState state) {
  if (state == v1::RUN_STATE_UNSPECIFIED) return "";
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::RunState_Name(state), "RUN_STATE_"));
}

std::string FormatSide(v1::Side side) {
  if (side == v1::SIDE_HOST) return "host";
  return side == v1::SIDE_DEVICE ? "device" : "";
}

std::string FormatByteCount(uint64_t bytes) {
  return FormatBytes(static_cast<double>(bytes));
}

std::string FormatBar(uint64_t count, uint64_t most) {
  constexpr double kLongestBar = 30;
  if (count == 0) return "";
  const double length = kLongestBar * static_cast<double>(count) /
                        static_cast<double>(std::max(count, most));
  std::string bar(static_cast<size_t>(std::ceil(length)), '#');
  return bar;
}

}  // namespace stepscope::cli
