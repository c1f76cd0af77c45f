// Messages as CSV, with a column per field.
#ifndef STEPSCOPE_CORE_TEXT_CSV_H_
#define STEPSCOPE_CORE_TEXT_CSV_H_

#include <span>
#include <string>
#include <string_view>

#include "core/text/cells.h"
#include "google/protobuf/message.h"

namespace stepscope {

// A cell that a spreadsheet takes for text, whatever `text` holds.
std::string CsvText(std::string_view text);

// Without its line break.
std::string CsvLine(std::span<const FlatCell> cells);

// The names of a message's fields, joined by commas. Nested messages are spread
// out, as `breakdown.idle_us`.
std::string CsvHeader(const google::protobuf::Descriptor& type);

// The cells under CsvHeader. What is unset is empty, and a list shares a cell.
std::string CsvRow(const google::protobuf::Message& message);

// A header line, and a line for each of `rows`.
template <typename Row>
std::string Csv(const google::protobuf::RepeatedPtrField<Row>& rows) {
  std::string text = CsvHeader(*Row::descriptor()) + '\n';
  for (const Row& row : rows) text += CsvRow(row) + '\n';
  return text;
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_CSV_H_
