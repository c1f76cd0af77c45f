#include "core/text/printable.h"

#include <clocale>
#include <cwchar>
#include <cwctype>

#include "absl/strings/str_format.h"

namespace stepscope {
namespace {

bool TurnsDirection(wchar_t code) {
  return (code >= 0x202a && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string Escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  while (!text.empty()) {
    const Character character = TakeCharacter(text);
    if (character.printable ||
        kept.find(character.bytes) != std::string_view::npos) {
      escaped += character.bytes;
      continue;
    }
    for (const char byte : character.bytes) {
      absl::StrAppendFormat(&escaped, "\\x%02x", byte);
    }
  }
  return escaped;
}

}  // namespace

Character TakeCharacter(std::string_view& text) {
  // Names are UTF-8 whatever the user's locale is.
  static const auto kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  Character character{.bytes = text.substr(0, 1)};
  if (const auto first = static_cast<unsigned char>(text[0]); first < 0x80) {
    character.printable = first >= ' ' && first <= '~';
  } else {
    const auto previous = uselocale(kUtf8);
    wchar_t code = 0;
    std::mbstate_t state{};
    const size_t size = std::mbrtowc(&code, text.data(), text.size(), &state);
    if (size <= 4) {
      character.bytes = text.substr(0, size);
      const int width = wcwidth(code);
      character.width = width < 0 ? 1 : static_cast<size_t>(width);
      character.printable = code <= 0x10ffff && !TurnsDirection(code) &&
                            std::iswcntrl(static_cast<wint_t>(code)) == 0;
    }
    uselocale(previous);
  }
  text.remove_prefix(character.bytes.size());
  return character;
}

std::string Printable(std::string_view text) { return Escape(text, ""); }

std::string PrintableLines(std::string_view text) {
  return Escape(text, "\n\t");
}

}  // namespace stepscope
