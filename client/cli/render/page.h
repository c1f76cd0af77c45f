// What a command shows a person: sentences and tables, at one width.
#ifndef STEPSCOPE_CLIENT_CLI_RENDER_PAGE_H_
#define STEPSCOPE_CLIENT_CLI_RENDER_PAGE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "client/cli/render/table.h"
#include "client/cli/render/text.h"

namespace stepscope::cli {

class Page {
 public:
  explicit Page(size_t width) : width_(width) {}
  static Page Markdown() {
    Page page(kUnlimitedWidth);
    page.is_markdown_ = true;
    return page;
  }

  // They go into each `stepscope ...` command of the lines that follow.
  void set_command_flags(std::string flags) {
    command_flags_ = std::move(flags);
  }

  // Takes any text, except that in markdown others' names must go through Name.
  void AddLine(std::string_view line) {
    if (is_markdown_) AddGap();
    const std::string command = "`stepscope" + command_flags_ + " ";
    text_ +=
        Wrap(Printable(absl::StrReplaceAll(line, {{"`stepscope ", command}})),
             width_);
  }
  // A line that is not broken, such as a stack's.
  void AddIndented(size_t depth, std::string_view line) {
    text_ += std::string(2 * depth, ' ') + Printable(line) + '\n';
  }
  std::string Name(std::string_view name) const {
    return is_markdown_ ? MarkdownCode(Printable(name)) : std::string(name);
  }

  // Sets what follows apart from what came before, if anything did.
  void AddGap() {
    if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
  }

  // Adds nothing for a table without rows.
  void AddTable(const Table& table, std::string_view heading = "") {
    if (table.empty()) return;
    AddGap();
    if (!heading.empty()) AddLine(heading);
    if (is_markdown_) AddGap();
    text_ += is_markdown_ ? table.RenderMarkdown() : table.Render(width_);
  }

  const std::string& text() const { return text_; }

 private:
  size_t width_;
  bool is_markdown_ = false;
  std::string command_flags_;
  std::string text_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RENDER_PAGE_H_
