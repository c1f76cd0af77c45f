// What makes each request count exactly once.
#ifndef STEPSCOPE_SERVICE_TABLES_STREAMS_H_
#define STEPSCOPE_SERVICE_TABLES_STREAMS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

// The committed sequences of one stream. Requests commit out of order and
// clients drop some, so this is ranges and not a last number.
class SequenceSet {
 public:
  static constexpr size_t kMaxRanges = 1024;

  enum class State : uint8_t {
    kNew,
    kCommitted,
    kForgotten,  // Older than the newest kMaxRanges ranges.
  };

  State StateOf(uint64_t sequence) const;
  // `sequence` must be kNew.
  void Insert(uint64_t sequence);

  std::string Encode() const;
  static absl::StatusOr<SequenceSet> Decode(std::string_view block);

 private:
  struct Span {
    uint64_t first = 0;
    uint64_t last = 0;
  };

  std::vector<Span> spans_;  // Ascending, with gaps between.
  uint64_t forgotten_below_ = 0;
};

// By names, not ids: a stream outlives its run's deletion, so that a retry
// brings nothing back. One whose id starts with "content:" stands for a file,
// and lasts just as long as its run.
struct StreamName {
  std::string_view model;
  std::string_view run;
  std::string_view worker;
  std::string_view id;
};

// Empty for a new stream.
absl::StatusOr<SequenceSet> GetStream(Transaction& transaction,
                                      const StreamName& stream);
void PutStream(Transaction& transaction, const StreamName& stream,
               const SequenceSet& sequences, int64_t now_us);
void ForgetContent(Transaction& transaction, std::string_view model,
                   std::string_view run);

// The number of the last batch that a writer committed, by which it learns the
// outcome of a commit whose answer was lost. 0 if there is none.
absl::StatusOr<int64_t> GetLastBatch(Transaction& transaction, int64_t writer);
void PutLastBatch(Transaction& transaction, int64_t writer, int64_t number,
                  int64_t now_us);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_STREAMS_H_
