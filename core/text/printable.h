// Other people's text, made unable to start a line or command a terminal.
#ifndef STEPSCOPE_CORE_TEXT_PRINTABLE_H_
#define STEPSCOPE_CORE_TEXT_PRINTABLE_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace stepscope {

// Spells out, as `\x1b`, the bytes of control characters, of those that turn
// the direction of text, and of invalid UTF-8.
std::string Printable(std::string_view text);

// As Printable, but keeps line breaks and tabs.
std::string PrintableLines(std::string_view text);

struct Character {
  std::string_view bytes;
  size_t width = 1;  // In terminal columns.
  bool printable = false;
};

// Takes the first character from `text`, or its first byte if that is invalid.
Character TakeCharacter(std::string_view& text);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_PRINTABLE_H_
