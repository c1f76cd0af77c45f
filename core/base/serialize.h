#ifndef STEPSCOPE_CORE_BASE_SERIALIZE_H_
#define STEPSCOPE_CORE_BASE_SERIALIZE_H_

#include <string>
#include <tuple>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace stepscope {

// The same bytes for equal messages, whatever the order of their maps.
std::string SerializeInOrder(const auto& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    std::ignore = message.SerializeToCodedStream(&stream);
  }
  return bytes;
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_SERIALIZE_H_
