// One of a reply's lists as flat rows, by the reply's descriptor.
#ifndef STEPSCOPE_SERVICE_HTTP_FLAT_TABLE_H_
#define STEPSCOPE_SERVICE_HTTP_FLAT_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/text/cells.h"
#include "google/protobuf/message.h"

namespace stepscope {

class FlatTable {
 public:
  // kRows is a JSON array of objects.
  enum class Format : uint8_t { kRows, kCsv };

  // `name` is the path of a list, such as `series.points`; `reply` for the
  // reply itself as one row; or empty for the main list. A row repeats the
  // fields of the lists around it.
  static absl::StatusOr<FlatTable> Create(
      const google::protobuf::Descriptor& reply_type, std::string_view name,
      Format format);

  // Whether a reply's pages each have a part of it: they split the first list.
  bool is_paged() const { return is_paged_; }
  // Takes each page in turn.
  void Add(const google::protobuf::Message& reply);
  size_t bytes() const { return text_.size(); }
  std::string Finish() &&;

 private:
  using Fields = std::vector<const google::protobuf::FieldDescriptor*>;

  FlatTable(const google::protobuf::Descriptor& reply_type, Fields path,
            Format format);

  void Descend(const google::protobuf::Message& message, size_t depth,
               std::vector<FlatCell>& cells);
  void AddRow(const std::vector<FlatCell>& cells);

  Fields path_;
  Format format_;
  bool is_paged_ = false;
  // The fields that give cells, of the reply and after each step of `path_`.
  std::vector<Fields> shown_;
  std::vector<std::string> columns_;
  std::string text_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_FLAT_TABLE_H_
