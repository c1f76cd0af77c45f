#include "client/cli/files/profile_file.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/files/file_names.h"
#include "client/cli/files/input_file.h"
#include "core/base/status_macros.h"
#include "core/import/formats/formats.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/recognise.h"
#include "core/import/other_profilers.h"
#include "re2/re2.h"

namespace stepscope::cli {
namespace {

// Protobuf counts bytes in 31 bits.
constexpr size_t kMaxMessageBytes = size_t{1} << 30;

Content ContentOf(TraceFormat format) {
  switch (format) {
    case TraceFormat::kXSpace:
      return Content::kXSpace;
    case TraceFormat::kKineto:
      return Content::kKineto;
    case TraceFormat::kOnnxRuntime:
      return Content::kOnnxRuntime;
    case TraceFormat::kTimeline:
      return Content::kTimeline;
  }
  return Content::kUnknown;
}

Content RecogniseProfiler(std::string_view head) {
  const std::optional<TraceFormat> format = RecogniseTrace(head);
  return format ? ContentOf(*format) : Content::kUnknown;
}

absl::StatusOr<std::string> AsItIs(Content /*content*/, std::string file) {
  return file;
}

Content RecogniseChromeTrace(std::string_view head) {
  static const LazyRE2 kStart = {
      R"re((?s)^(?:\xef\xbb\xbf)?\s*\{.*"traceEvents"\s*:)re", RE2::Latin1};
  return RE2::PartialMatch(head, *kStart) ? Content::kOtherChromeTrace
                                          : Content::kUnknown;
}

// It may be one of ours, broken before the first event that would tell.
absl::StatusOr<std::string> CheckChromeTrace(Content /*content*/,
                                             std::string file) {
  Anomalies anomalies;
  RETURN_IF_ERROR(json::ReadChromeTrace(
      file, ImportLimits(), anomalies,
      [](const json::ChromeEvent&) { return absl::OkStatus(); }));
  return "";
}

constexpr FileFormat kProfilerFile = {RecogniseProfiler, AsItIs};
constexpr FileFormat kChromeTrace = {RecogniseChromeTrace, CheckChromeTrace};

// For a trace too broken to be recognised, whose reader can say what is wrong.
Content ContentByName(std::string_view path) {
  path = WithoutCompression(path);
  if (path.ends_with(".xplane.pb")) return Content::kXSpace;
  if (path.ends_with(".pt.trace.json")) return Content::kKineto;
  return Content::kUnknown;
}

// Zip or tar.
bool IsArchive(std::string_view head) {
  static const LazyRE2 kStart = {
      R"((?s)^(?:PK\x03\x04|.{256}\x00ustar[ \x00]))", RE2::Latin1};
  return RE2::PartialMatch(head, *kStart);
}

struct Recognised {
  Content content = Content::kUnknown;
  const FileFormat* format = nullptr;  // None for what cannot be read.
  std::string_view profiler;
};

Recognised Recognise(std::string_view path, std::string_view head) {
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF"))
    return {Content::kUtf16, nullptr};
  if (IsArchive(head)) return {Content::kArchive, nullptr};
  Content content = RecogniseProfiler(head);
  if (content == Content::kUnknown) content = ContentByName(path);
  if (content != Content::kUnknown) return {content, &kProfilerFile};
  // Before the messages, which take any file with a field such as "node".
  const std::string_view other =
      OtherProfilerOf(head, WithoutCompression(path));
  if (!other.empty()) return {Content::kOtherProfiler, nullptr, other};
  for (const FileFormat* format :
       {&kBinaryProto, &kChromeTrace, &kJsonProto, &kTextProto}) {
    content = format->recognise(head);
    if (content != Content::kUnknown) return {content, format};
  }
  return {Content::kUnknown, nullptr};
}

absl::StatusOr<ProfileFile> Read(const std::string& path, size_t max_bytes,
                                 absl::FunctionRef<bool(Content)> wanted) {
  InputFile file(path, kJsonTraceHeadBytes);
  const auto [content, format, profiler] = Recognise(path, file.head());
  if (content == Content::kUnknown) RETURN_IF_ERROR(file.status());
  if (path == kStandardInput && file.head().empty())
    return absl::DataLossError("it is empty");
  if (format == nullptr || !wanted(content)) {
    return ProfileFile{.content = content, .profiler = profiler};
  }
  // A pipe is read at once, since its writer may go on to the next.
  if (content == Content::kKineto && file.size_on_disk() > 0 &&
      file.size_on_disk() <= max_bytes &&
      file.head().size() == kJsonTraceHeadBytes) {
    return ProfileFile{
        .content = content,
        .payload = std::string(file.head()),
        .rest = std::make_shared<StreamedFile>(std::move(file), max_bytes)};
  }
  const bool is_message = format != &kProfilerFile && format != &kChromeTrace;
  const size_t limit =
      is_message ? std::min(max_bytes, kMaxMessageBytes) : max_bytes;
  absl::StatusOr<std::string> bytes = std::move(file).ReadAll(limit);
  if (absl::IsResourceExhausted(bytes.status()) && limit == max_bytes)
    return FileTooLarge(max_bytes);
  RETURN_IF_ERROR(bytes.status());
  if (bytes->empty()) return absl::DataLossError("the file is empty");
  ASSIGN_OR_RETURN(std::string payload,
                   format->convert(content, *std::move(bytes)));
  // Queues count a payload's size, so it must not hold much more.
  if (is_message) payload.shrink_to_fit();
  return ProfileFile{content, std::move(payload)};
}

}  // namespace

absl::StatusOr<ProfileFile> ReadProfileFile(
    const std::string& path, size_t max_bytes,
    absl::FunctionRef<bool(Content)> wanted) {
  absl::StatusOr<ProfileFile> file = Read(path, max_bytes, wanted);
  if (!file.ok()) return InFile(path, file.status());
  return file;
}

absl::Status InFile(const std::string& path, const absl::Status& status) {
  return {status.code(),
          absl::StrCat(path == kStandardInput ? "standard input" : path, ": ",
                       status.message())};
}

}  // namespace stepscope::cli
