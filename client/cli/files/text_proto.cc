// Messages in JSON and in text format. The first field that one of our types
// has at its top level tells the type.
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/files/format.h"
#include "client/cli/files/proto_formats.h"
#include "core/base/serialize.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "re2/re2.h"
#include "stepscope/v1/tensor.pb.h"

namespace stepscope::cli {
namespace {

using google::protobuf::Message;

constexpr int kMaxNesting = 100;

std::string_view WithoutByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xef\xbb\xbf");
}

// `field_name` finds the fields that hold messages, and captures their names.
Content ContentByField(std::string_view text, const RE2& field_name) {
  for (std::string_view name; RE2::FindAndConsume(&text, field_name, &name);) {
    for (const Content content : kProtoContents) {
      const auto& type = *PrototypeOf(content).GetDescriptor();
      if (type.FindFieldByName(name) != nullptr ||
          type.FindFieldByCamelcaseName(name) != nullptr) {
        return content;
      }
    }
  }
  return Content::kUnknown;
}

absl::StatusOr<std::string> Serialize(const Message& message,
                                      std::string_view encoding,
                                      std::string_view error) {
  // A step is known by these bytes.
  std::string bytes = SerializeInOrder(message);
  if (error.empty() && !bytes.empty()) return bytes;
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot be read as a ", message.GetDescriptor()->name(), " in ", encoding,
      ": ", error.empty() ? "it has none of its fields" : error));
}

Content RecogniseJson(std::string_view head) {
  static const LazyRE2 kStart = {R"(^\s*\{)", RE2::Latin1};
  static const LazyRE2 kField = {R"re("(\w+)"\s*:\s*[{\[])re", RE2::Latin1};
  // Much other JSON has `steps` or `ops`, so these are the telling fields.
  static const LazyRE2 kOfSteps = {
      R"re("(?:name_string|nameString|start_ps|startPs)"\s*:|"strings"\s*:\s*\[\s*"")re",
      RE2::Latin1};
  head = WithoutByteOrderMark(head);
  if (!RE2::PartialMatch(head, *kStart)) return Content::kUnknown;
  if (RE2::PartialMatch(head, *kOfSteps)) return Content::kSteps;
  return ContentByField(head, *kField);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): FileFormat's signature.
absl::StatusOr<std::string> ConvertJson(Content content, std::string file) {
  const std::unique_ptr<Message> message(PrototypeOf(content).New());
  // TensorFlow gains fields, but in Steps an unknown one is a slip of the pen.
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
      WithoutByteOrderMark(file), message.get(),
      {.ignore_unknown_fields = content != Content::kSteps});
  // Protobuf pads its messages with random spaces.
  return Serialize(
      *message, "JSON",
      absl::StrJoin(absl::StrSplit(parsed.message(), ' ', absl::SkipEmpty()),
                    " "));
}

Content RecogniseText(std::string_view head) {
  static const LazyRE2 kStart = {R"(^(?:\s|#.*\n)*(\w+\s*[:{<]))", RE2::Latin1};
  static const LazyRE2 kField = {R"((\w+)\s*:?\s*[{<\[])", RE2::Latin1};
  head = WithoutByteOrderMark(head);
  std::string_view first;
  if (!RE2::PartialMatch(head, *kStart, &first)) return Content::kUnknown;
  return ContentByField(head.substr(first.data() - head.data()), *kField);
}

// The text parser cannot be told to skip an enum name that it does not know,
// and TensorFlow keeps adding element types.
std::string WithKnownDataTypes(std::string_view text) {
  static const LazyRE2 kDataType = {R"(type\s*:\s*(DT_\w+))", RE2::Latin1};
  std::string known;
  known.reserve(text.size());
  std::string_view rest = text;
  for (std::string_view name; RE2::FindAndConsume(&rest, *kDataType, &name);) {
    if (v1::DataType type{}; v1::DataType_Parse(name, &type)) continue;
    absl::StrAppend(&known, text.substr(0, name.data() - text.data()),
                    "DT_INVALID");
    text = rest;
  }
  known += text;
  return known;
}

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int /*column*/,
                   absl::string_view message) override {
    if (text_.empty()) text_ = absl::StrCat("line ", line + 1, ": ", message);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

absl::StatusOr<std::string> ConvertText(Content content, std::string file) {
  file = WithKnownDataTypes(WithoutByteOrderMark(file));
  const std::unique_ptr<Message> message(PrototypeOf(content).New());
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(file, message.get()) && error.text().empty()) {
    return Serialize(*message, "text format", "it is malformed");
  }
  return Serialize(*message, "text format", error.text());
}

}  // namespace

const FileFormat kJsonProto = {RecogniseJson, ConvertJson};
const FileFormat kTextProto = {RecogniseText, ConvertText};

}  // namespace stepscope::cli
