// Pages of a table that changes while it is read. Later pages come from the
// snapshot that the first left in OpenTables. If that is gone the table is made
// again, and goes on only if it begins with the very rows that were given.
#ifndef STEPSCOPE_SERVICE_QUERY_TABLE_PAGES_H_
#define STEPSCOPE_SERVICE_QUERY_TABLE_PAGES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/views/joined_pages.h"
#include "core/views/paging.h"
#include "google/protobuf/message.h"
#include "service/query/page_tokens.h"
#include "service/registry/context.h"
#include "service/registry/open_tables.h"

namespace stepscope {

// Stands for the strings and numbers that set a row apart from all others of
// its table, whatever its figures are.
template <typename... Parts>
uint64_t RowKey(const Parts&... parts) {
  uint64_t key = 0;
  ((key = HashMix(key, HashBytes(absl::AlphaNum(parts).Piece()))), ...);
  return key;
}

// The part of AnswerInPages that does not depend on the reply's type.
class TablePager : public TableObserver {
 public:
  using KeyOf = absl::FunctionRef<uint64_t(const google::protobuf::Message&)>;

  // `key_of` must outlive this.
  TablePager(Context& context, const google::protobuf::Message& request,
             TableCursor cursor, KeyOf key_of);

  // The snapshot that has the cursor's row, or null.
  std::shared_ptr<const OpenTable> FindSnapshot();
  // The token after a page of `snapshot` that ended before row `next`.
  std::string TokenAfter(const OpenTable& snapshot, size_t next);

  // Without a snapshot: checks the new table, and takes its later rows.
  void Observe(size_t begin, size_t next, size_t total, RowAt row_at) override;
  // Then gives the next page's token, or ABORTED if this page could repeat or
  // skip a row. `head` is the reply without rows.
  absl::StatusOr<std::string> Finish(const google::protobuf::Message& head);

 private:
  Context& context_;
  std::string question_;
  const TableCursor cursor_;
  const KeyOf key_of_;
  bool continues_;
  TableCursor next_;
  std::shared_ptr<OpenTable> rest_;  // Null if no page follows.
};

// Answers with the page that `request` asks for. `answer(request, observer)`
// makes the table anew, and gives a Page of it that has that observer.
template <typename Request, typename Reply, typename Row, typename KeyOf,
          typename Answer>
absl::StatusOr<Reply> AnswerInPages(
    Context& context, const Request& request,
    google::protobuf::RepeatedPtrField<Row>* (Reply::*rows_of)(), KeyOf key_of,
    Answer answer) {
  ASSIGN_OR_RETURN(const TableCursor cursor,
                   TableCursor::Parse(request.page_token()));
  const uint32_t size = request.page_size();
  const auto key_of_message = [&](const google::protobuf::Message& row) {
    return key_of(google::protobuf::DownCastMessage<Row>(row));
  };
  TablePager pager(context, request, cursor, key_of_message);

  Reply reply;
  if (const std::shared_ptr<const OpenTable> kept = pager.FindSnapshot()) {
    bool parsed = reply.ParseFromString(kept->head);
    const size_t at_hand = kept->end_row() - cursor.offset;
    const size_t next =
        Page(cursor.offset,
             size == 0 ? at_hand : std::min<size_t>(size, at_hand))
            .Add(kept->total_rows, *(reply.*rows_of)(), *reply.mutable_notes(),
                 [&](size_t index, Row& row) {
                   parsed &= row.ParseFromString(
                       kept->rows[index - kept->first_row].message);
                 });
    if (!parsed) return absl::InternalError("a kept table cannot be read");
    reply.set_next_page_token(pager.TokenAfter(*kept, next));
    return reply;
  }

  ASSIGN_OR_RETURN(reply, answer(request, &pager));
  google::protobuf::RepeatedPtrField<Row> rows;
  rows.Swap((reply.*rows_of)());
  Reply head = reply;
  rows.Swap((reply.*rows_of)());
  EraseCutNotes(*head.mutable_notes());
  ASSIGN_OR_RETURN(*reply.mutable_next_page_token(), pager.Finish(head));
  return reply;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_TABLE_PAGES_H_
