#ifndef STEPSCOPE_SERVICE_INGEST_WIRE_DOUBLE_H_
#define STEPSCOPE_SERVICE_INGEST_WIRE_DOUBLE_H_

#include <cstring>

#include "core/import/wire_reader.h"

namespace stepscope {

// The present field, whose type is kFixed64. If it is cut short, `reader`
// fails.
inline double ReadDouble(WireReader& reader) {
  double value = 0;
  if (reader.rest().size() >= sizeof(value))
    std::memcpy(&value, reader.rest().data(), sizeof(value));
  reader.Skip();
  return value;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_WIRE_DOUBLE_H_
