// Other people's text, made fit for a terminal.
#ifndef STEPSCOPE_CLIENT_CLI_RENDER_TEXT_H_
#define STEPSCOPE_CLIENT_CLI_RENDER_TEXT_H_

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

#include "core/text/printable.h"  // IWYU pragma: export

namespace stepscope::cli {

// The width of output that is not a terminal.
inline constexpr size_t kUnlimitedWidth = std::numeric_limits<size_t>::max();

// These take printable text. Widths are in terminal columns.
size_t DisplayWidth(std::string_view text);

// Replaces the middle with an ellipsis, since names differ at both ends.
std::string Shorten(std::string_view text, size_t width);

// Breaks lines at spaces, and indents all but the first. Ends with a newline.
// A `stepscope ...` command can still be pasted into a shell.
std::string Wrap(std::string_view text, size_t width);

// A code span, in which nothing is markup, a link or a mention.
std::string MarkdownCode(std::string_view text);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RENDER_TEXT_H_
