#include "service/query/table_pages.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "core/base/serialize.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/unknown_field_set.h"

namespace stepscope {

namespace {

// The request without its paging, in one spelling. It is not copied, since a
// parsed one can be many times its size.
std::string QuestionOf(const google::protobuf::Message& request) {
  std::string question = SerializeInOrder(request);
  google::protobuf::UnknownFieldSet fields;
  std::ignore = fields.ParseFromString(question);
  for (const char* name : {"page_size", "page_token"})
    fields.DeleteByNumber(
        request.GetDescriptor()->FindFieldByName(name)->number());
  std::ignore = fields.SerializeToString(&question);
  absl::StrAppend(&question, request.GetTypeName());
  return question;
}

}  // namespace

TablePager::TablePager(Context& context,
                       const google::protobuf::Message& request,
                       TableCursor cursor, KeyOf key_of)
    : context_(context),
      question_(QuestionOf(request)),
      cursor_(cursor),
      key_of_(key_of),
      continues_(!cursor.digest) {}

std::shared_ptr<const OpenTable> TablePager::FindSnapshot() {
  if (!cursor_.kept_id) return nullptr;
  std::shared_ptr<const OpenTable> snapshot = context_.open_tables.Find(
      *cursor_.kept_id, question_, context_.options.NowUs());
  if (snapshot == nullptr || cursor_.offset < snapshot->first_row ||
      cursor_.offset >= snapshot->end_row())
    return nullptr;
  return snapshot;
}

std::string TablePager::TokenAfter(const OpenTable& snapshot, size_t next) {
  if (next == snapshot.end_row()) context_.open_tables.Close(*cursor_.kept_id);
  if (next == snapshot.total_rows) return "";
  return TableCursor{next, snapshot.rows[next - 1 - snapshot.first_row].digest,
                     cursor_.kept_id}
      .Token();
}

void TablePager::Observe(size_t begin, size_t next, size_t total,
                         RowAt row_at) {
  if (!cursor_.digest && next == total) return;
  // A sum, since rows that were given may have changed places with each other.
  uint64_t digest = 0;
  size_t index = 0;
  for (; index < begin; ++index) digest += key_of_(row_at(index));
  continues_ |= begin == cursor_.offset && digest == cursor_.digest;
  if (!continues_ || next == total) return;

  for (; index < next; ++index) digest += key_of_(row_at(index));
  next_ = {.offset = next, .digest = digest};
  rest_ = context_.open_tables.Start();
  rest_->total_rows = total;
  rest_->first_row = next;
  for (; index < total; ++index) {
    const google::protobuf::Message& row = row_at(index);
    digest += key_of_(row);
    if (!context_.open_tables.Add({row.SerializeAsString(), digest}, *rest_))
      break;
  }
}

absl::StatusOr<std::string> TablePager::Finish(
    const google::protobuf::Message& head) {
  if (!continues_) {
    return absl::AbortedError(
        "the table has changed since the page before, and this server does not "
        "hold it as it was; start again without a page_token");
  }
  if (rest_ == nullptr) return "";
  rest_->question = std::move(question_);
  rest_->head = head.SerializeAsString();
  next_.kept_id =
      context_.open_tables.Keep(std::move(rest_), context_.options.NowUs());
  return next_.Token();
}

}  // namespace stepscope
