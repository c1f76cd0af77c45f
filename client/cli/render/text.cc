#include "client/cli/render/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace stepscope::cli {
namespace {

// The longest start of `text` that is at most `width` wide.
std::string_view Prefix(std::string_view text, size_t width) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const Character character = TakeCharacter(rest);
    if (character.width > width) break;
    width -= character.width;
    size += character.bytes.size();
  }
  return text.substr(0, size);
}

// Takes the next word. In a command, what is quoted is one.
std::string_view TakeWord(std::string_view& text, bool is_command) {
  bool is_quoted = false;
  size_t end = 0;
  for (; end < text.size() && (is_quoted || text[end] != ' '); ++end) {
    if (is_command && text[end] == '\'' &&
        (is_quoted || end == 0 || text[end - 1] != '\\'))
      is_quoted = !is_quoted;
    if (text[end] == '`' && !is_quoted) is_command = false;
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  return word;
}

}  // namespace

size_t DisplayWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) width += TakeCharacter(text).width;
  return width;
}

std::string Shorten(std::string_view text, size_t width) {
  size_t tail_width = DisplayWidth(text);
  if (tail_width <= width) return std::string(text);
  if (width == 0) return "";
  const std::string_view head = Prefix(text, (width - 1) / 2);
  const size_t room = width - 1 - DisplayWidth(head);
  std::string_view tail = text;
  while (tail_width > room) tail_width -= TakeCharacter(tail).width;
  return absl::StrCat(head, "…", tail);
}

std::string Wrap(std::string_view text, size_t width) {
  constexpr std::string_view kIndent = "  ";
  constexpr std::string_view kGoesOn = " \\";
  if (DisplayWidth(text) <= width || width <= kIndent.size() + kGoesOn.size()) {
    return absl::StrCat(text, "\n");
  }
  std::string lines;
  size_t used = 0;
  bool is_in_command = false;
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty()) {
    const std::string_view rest = text;
    const std::string_view whole = TakeWord(text, is_in_command);
    const std::string word = Shorten(
        whole, is_in_command ? kUnlimitedWidth : width - kIndent.size());
    const size_t word_width = DisplayWidth(word);
    const bool was_in_command = is_in_command;
    size_t needed = word_width;
    if (whole == "`stepscope") {
      // It gets a line of its own, unless all of it fits on this one.
      needed = DisplayWidth(rest.substr(0, rest.find(' ', rest.find('`', 1))));
      is_in_command = true;
    } else if (whole.find('`') != whole.npos) {
      is_in_command = false;
    } else if (is_in_command) {
      needed += kGoesOn.size();
    }
    if (used > 0 && used + 1 + needed > width) {
      absl::StrAppend(&lines, was_in_command ? kGoesOn : "", "\n", kIndent);
      used = kIndent.size();
    } else if (used > 0) {
      lines += ' ';
      ++used;
    }
    lines += word;
    used += word_width;
  }
  return lines + '\n';
}

std::string MarkdownCode(std::string_view text) {
  size_t longest = 0;
  size_t backticks = 0;
  for (const char byte : text) {
    backticks = byte == '`' ? backticks + 1 : 0;
    longest = std::max(longest, backticks);
  }
  const std::string fence(longest + 1, '`');
  const std::string_view pad = longest > 0 || text.empty() ? " " : "";
  return absl::StrCat(fence, pad, text, pad, fence);
}

}  // namespace stepscope::cli
