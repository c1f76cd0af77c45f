// Where each process was stalled and how it ended, with its stacks.
#ifndef STEPSCOPE_SERVICE_TABLES_LAST_WORDS_H_
#define STEPSCOPE_SERVICE_TABLES_LAST_WORDS_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "service/store/store.h"

namespace stepscope {

// A serialized v1::Stall or v1::Ending.
enum class LastWords : uint8_t { kStall, kEnding };

// A process.
struct LastWordsOwner {
  int64_t run_id = 0;
  int64_t start_us = 0;
  int64_t worker_id = 0;
};

void PutLastWords(Transaction& transaction, const LastWordsOwner& owner,
                  LastWords kind, int64_t time_us, std::string_view message);
void DeleteLastWords(Transaction& transaction, const LastWordsOwner& owner,
                     LastWords kind);

// Those of the processes that started from `first_us` to `last_us`.
absl::Status ForEachLastWords(
    Transaction& transaction, int64_t run_id, int64_t first_us, int64_t last_us,
    absl::FunctionRef<absl::Status(const LastWordsOwner&, LastWords,
                                   std::string_view message)>
        visit);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_LAST_WORDS_H_
