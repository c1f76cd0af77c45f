#include "core/import/json/chrome_trace.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/limit_error.h"
#include "core/import/json/mending.h"
#include "core/import/json/text_stream.h"
#include "core/import/json/value.h"
#include "core/import/limits.h"
#include "core/model/anomalies.h"
#include "rapidjson/reader.h"

namespace stepscope::json {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// It recurses, but only as deep as the handler allows. A comma before a closing
// bracket loses nothing.
constexpr unsigned kFlags = rapidjson::kParseInsituFlag |
                            rapidjson::kParseNumbersAsStringsFlag |
                            rapidjson::kParseTrailingCommasFlag;

// Past this, a value keeps only its own members, and past twice this, nothing.
// So a process group's long list of ranks does not hide the `rank` after it.
constexpr size_t kMaxTokens = size_t{1} << 16;

ChromeEvent EventOf(Value object, size_t offset) {
  ChromeEvent event = {.offset = offset};
  for (const Value member : object) {
    const std::string_view key = member.key();
    if (key == "ph") {
      event.phase = member.text();
    } else if (key == "ts") {
      event.start_us = member;
    } else if (key == "cat") {
      event.category = member.text();
    } else if (key == "pid") {
      event.pid = member.text();
    } else if (key == "tid") {
      event.tid = member.text();
    } else if (key == "dur") {
      event.duration_us = member;
    } else if (key == "name") {
      event.name = member.text();
    } else if (key == "args") {
      event.args = member;
    }
  }
  return event;
}

bool MayFollowAValue(char byte) {
  return byte == ',' || byte == '}' || byte == ']' ||
         static_cast<uint8_t>(byte) <= ' ';
}

// Lets the parser unescape a string, which its caller then hands on.
struct Unescaper : rapidjson::BaseReaderHandler<Bytes, Unescaper> {};

// Gathers the tokens of each event, and of each other member of the root.
class Handler : public rapidjson::BaseReaderHandler<Bytes, Handler> {
 public:
  Handler(TextStream& stream, int max_nesting, Anomalies& anomalies,
          absl::FunctionRef<absl::Status(const ChromeEvent&)> on_event,
          absl::FunctionRef<void(Value)> on_member)
      : stream_(stream),
        max_nesting_(max_nesting),
        anomalies_(anomalies),
        on_event_(on_event),
        on_member_(on_member) {}

  const absl::Status& status() const { return status_; }
  bool has_events() const { return has_events_; }
  // Whether the root is an array, and the only thing that is open.
  bool is_in_bare_array() const { return depth_ == 1 && in_events_; }

  // RapidJSON's calls. Null and booleans have no text.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  bool Default() { return Scalar({}); }
  // Its pointer is right only for a stream that the parser copies.
  bool RawNumber(const char* /*text*/, rapidjson::SizeType size,
                 bool /*copy*/) {
    return Scalar({stream_.src_ - size, size});
  }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return Scalar({text, size});
  }
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    tokens_.back().key = {text, size};
    return true;
  }
  bool StartObject() { return Open(/*is_array=*/false); }
  bool StartArray() { return Open(/*is_array=*/true); }
  bool EndObject(rapidjson::SizeType /*size*/) { return Close(); }
  bool EndArray(rapidjson::SizeType /*size*/) { return Close(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  // Takes the value at the stream's position, if it is none.
  [[gnu::cold]] bool MendNonValue() {
    // Between events, it would stand for any number of them.
    if (depth_ == 0 || (in_events_ && open_.empty())) return false;
    const std::string_view rest = stream_.From(stream_.src_);
    const std::optional<size_t> size = SizeOfNonValue(rest);
    if (!size) return false;
    const std::string_view word =
        absl::StripTrailingAsciiWhitespace(rest.substr(0, *size));
    if (word == "null" || word == "true" || word == "false") return false;
    stream_.src_ += *size;
    ++anomalies_[Anomaly::kJsonRepaired];
    return Default();
  }

  // Takes a string of which the parser has made `start`, before it met a fault
  // at `rest`, or a quote that cannot be the closing one.
  [[gnu::cold]] bool MendString(std::span<char> start, char* rest) {
    if (depth_ == 0 || (in_events_ && open_.empty())) return false;
    std::optional<size_t> size = SizeOfRawString(stream_.From(rest));
    if (size && !MayFollowAValue(rest[*size + 1])) {
      const bool is_name =
          in_events_ && open_.size() == 1 && tokens_.back().key == "name";
      size = is_name ? SizeOfQuotedName(stream_.From(rest)) : std::nullopt;
    }
    if (!size) return false;
    std::memmove(start.data() + start.size(), rest, *size);
    stream_.src_ = rest + *size + 1;
    ++anomalies_[Anomaly::kJsonRepaired];
    return Scalar({start.data(), start.size() + *size});
  }

 private:
  static constexpr uint32_t kNotKept = UINT32_MAX;

  [[gnu::always_inline]] bool Keep(std::string_view text) {
    if (tokens_.size() >= kMaxTokens &&
        (open_.size() > 1 || tokens_.size() >= 2 * kMaxTokens)) [[unlikely]] {
      tokens_.back().key = {};
      return false;
    }
    tokens_.back().text = text;
    tokens_.emplace_back();
    return true;
  }

  bool Scalar(std::string_view text) {
    Keep(text);
    return !open_.empty() || Deliver();
  }

  bool Open(bool is_array) {
    if (++depth_ > max_nesting_) {
      status_ = LimitError(absl::StrCat("the JSON at byte ", Offset()),
                           max_nesting_, "levels", "--max-nesting");
      return false;
    }
    if (open_.empty()) {
      const bool is_root = depth_ == 1;
      if (is_array && (is_root || tokens_.back().key == "traceEvents")) {
        in_events_ = has_events_ = true;
        tokens_.back().key = {};
        return true;
      }
      if (is_root) return true;
      offset_ = Offset();
    }
    const auto index = static_cast<uint32_t>(tokens_.size() - 1);
    open_.push_back(Keep({}) ? index : kNotKept);
    return true;
  }

  bool Close() {
    --depth_;
    if (open_.empty()) {
      in_events_ = false;
      return true;
    }
    const uint32_t index = open_.back();
    open_.pop_back();
    if (index != kNotKept) tokens_[index].size = tokens_.size() - 1 - index;
    return !open_.empty() || Deliver();
  }

  bool Deliver() {
    const Value value(tokens_.front());
    if (in_events_) {
      status_ = on_event_(EventOf(value, offset_));
    } else {
      on_member_(value);
    }
    tokens_.clear();
    tokens_.emplace_back();
    stream_.Release();
    return status_.ok();
  }

  // Of the bracket that was just read.
  size_t Offset() { return stream_.Tell() - 1; }

  TextStream& stream_;
  const int max_nesting_;
  Anomalies& anomalies_;
  const absl::FunctionRef<absl::Status(const ChromeEvent&)> on_event_;
  const absl::FunctionRef<void(Value)> on_member_;

  // The last is the one to come, and has its key already.
  std::vector<Token> tokens_ = {Token()};
  std::vector<uint32_t> open_;  // In tokens_: unclosed arrays and objects.
  size_t offset_ = 0;
  int depth_ = 0;
  bool in_events_ = false;
  bool has_events_ = false;
  absl::Status status_;
};

}  // namespace
}  // namespace stepscope::json

// RapidJSON cannot go on after an error, so this replaces the one function of
// its parser that chooses how to read a value. Sound values take the same path.
template <>
template <>
inline void
rapidjson::GenericReader<stepscope::json::Bytes, stepscope::json::Bytes>::
    ParseValue<stepscope::json::kFlags>(stepscope::json::TextStream& is,
                                        stepscope::json::Handler& handler) {
  using stepscope::json::kFlags;
  is.TopUp();
  const char first = is.Peek();
  if (first == '"') {
    char* const begin = is.src_ + 1;
    stepscope::json::Unescaper unescaper;
    ParseString<kFlags>(is, unescaper);
    if (HasParseError()) [[unlikely]] {
      if (handler.MendString({begin, is.dst_}, is.At(GetErrorOffset())))
        parseResult_.Clear();
      return;
    }
    // The parser has put a NUL after the string, perhaps over its quote.
    const std::span text(begin, is.dst_ - 1);
    if (!stepscope::json::MayFollowAValue(is.Peek())) [[unlikely]] {
      is.src_[-1] = '"';
      if (handler.MendString(text, is.src_ - 1)) return;
    }
    if (!handler.String(begin, text.size(), /*copy=*/false))
      SetParseError(kParseErrorTermination, is.Tell());
  } else if (first == '{') {
    ParseObject<kFlags>(is, handler);
  } else if (first == '[') {
    ParseArray<kFlags>(is, handler);
  } else if (absl::ascii_isdigit(is.src_[first == '-' ? 1 : 0])) {
    ParseNumber<kFlags>(is, handler);
  } else if (handler.MendNonValue()) {
    return;
  } else if (first == 'n') {
    ParseNull<kFlags>(is, handler);
  } else if (first == 't') {
    ParseTrue<kFlags>(is, handler);
  } else if (first == 'f') {
    ParseFalse<kFlags>(is, handler);
  } else {
    SetParseError(kParseErrorValueInvalid, is.Tell());
  }
}

namespace stepscope::json {
namespace {

std::string_view CauseOf(rapidjson::ParseErrorCode code) {
  switch (code) {
    case rapidjson::kParseErrorDocumentRootNotSingular:
      return "more text follows the trace";
    case rapidjson::kParseErrorObjectMissName:
      return "expected a key in quotes";
    case rapidjson::kParseErrorObjectMissColon:
      return "expected ':'";
    case rapidjson::kParseErrorObjectMissCommaOrCurlyBracket:
      return "expected ',' or '}'";
    case rapidjson::kParseErrorArrayMissCommaOrSquareBracket:
      return "expected ',' or ']'";
    case rapidjson::kParseErrorStringUnicodeSurrogateInvalid:
      return "a string has half of a surrogate pair";
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
    case rapidjson::kParseErrorStringEscapeInvalid:
      return "a string has an invalid escape";
    case rapidjson::kParseErrorStringMissQuotationMark:
    case rapidjson::kParseErrorStringInvalidEncoding:
      return "a string has a control character";
    case rapidjson::kParseErrorNumberTooBig:
    case rapidjson::kParseErrorNumberMissFraction:
    case rapidjson::kParseErrorNumberMissExponent:
      return "a number is malformed";
    default:
      return "expected a value";
  }
}

// Whether the parser, at the end of `text`, lacks only the events' closing
// bracket.
bool IsUnclosed(std::string_view text, const Handler& handler,
                rapidjson::ParseResult result) {
  if (!handler.is_in_bare_array()) return false;
  text = absl::StripSuffix(absl::StripTrailingAsciiWhitespace(text), ",");
  return absl::StripTrailingAsciiWhitespace(text).ends_with('}') &&
         result.Code() != rapidjson::kParseErrorStringMissQuotationMark;
}

absl::Status Invalid(std::string_view cause, size_t offset) {
  return absl::InvalidArgumentError(
      absl::StrCat(kInvalidJson, offset, ": ", cause));
}

}  // namespace

absl::Status ReadChromeTrace(
    std::string& text, const ImportLimits& limits, Anomalies& anomalies,
    absl::FunctionRef<absl::Status(const ChromeEvent&)> on_event,
    absl::FunctionRef<void(Value)> on_member, const MoreText& more) {
  TextStream stream(text, more);
  if (text.starts_with(kByteOrderMark)) stream.src_ += kByteOrderMark.size();
  Handler handler(stream, limits.max_nesting, anomalies, on_event, on_member);
  const rapidjson::ParseResult result =
      rapidjson::GenericReader<Bytes, Bytes>().Parse<kFlags>(stream, handler);
  if (!handler.status().ok()) return handler.status();
  if (result.IsError()) {
    const std::string_view rest = stream.From(stream.At(result.Offset()));
    if (rest.empty() && !stream.is_last())
      return Invalid("a key is too long", result.Offset());
    if (!rest.empty() || !IsUnclosed(text, handler, result)) {
      // With no comma or bracket to come, a word may have been cut.
      const bool is_cut =
          rest.empty() ||
          (result.Code() == rapidjson::kParseErrorValueInvalid &&
           handler.has_events() && stream.is_last() &&
           rest.find_first_of(",}]") == std::string::npos);
      return is_cut ? Invalid("the text is cut short",
                              result.Offset() + rest.size())
                    : Invalid(CauseOf(result.Code()), result.Offset());
    }
    ++anomalies[Anomaly::kJsonUnclosed];
  }
  // The parser takes a NUL for the end.
  for (; !stream.From(stream.src_).empty() || !stream.is_last();
       stream.TopUp()) {
    const std::string_view rest = stream.From(stream.src_);
    if (const size_t zeros = rest.find_first_not_of('\0');
        zeros != std::string::npos) {
      return Invalid(CauseOf(rapidjson::kParseErrorDocumentRootNotSingular),
                     stream.Tell() + zeros);
    }
    stream.src_ += rest.size();
    stream.Release();
  }
  if (!handler.has_events())
    return absl::InvalidArgumentError("the JSON has no `traceEvents` array");
  return absl::OkStatus();
}

}  // namespace stepscope::json
