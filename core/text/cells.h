// A message as one flat row, with a column for each field.
#ifndef STEPSCOPE_CORE_TEXT_CELLS_H_
#define STEPSCOPE_CORE_TEXT_CELLS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "google/protobuf/message.h"

namespace stepscope {

struct FlatCell {
  // A literal is a number, `true` or `false`.
  enum class Kind : uint8_t { kUnset, kLiteral, kText };

  Kind kind = Kind::kUnset;
  std::string value;
};

// The shortest digits that give `value` back.
std::string ShortestDigits(double value);

// Nested messages are spread out, as `breakdown.idle_us`.
void AppendColumns(const google::protobuf::FieldDescriptor& field,
                   std::vector<std::string>& names);

// The cells under those columns. A list shares a cell, and a time is RFC 3339.
void AppendCells(const google::protobuf::Message& message,
                 const google::protobuf::FieldDescriptor& field,
                 std::vector<FlatCell>& cells);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_CELLS_H_
