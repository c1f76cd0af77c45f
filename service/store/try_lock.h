// Locks that never wait, for a write that has other work to go on with. Those
// that it gets are held until it ends. In a store that lives in this process,
// the only writer has them all.
#ifndef STEPSCOPE_SERVICE_STORE_TRY_LOCK_H_
#define STEPSCOPE_SERVICE_STORE_TRY_LOCK_H_

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

// Takes those of Transaction::Lock's `keys` that are free, and gives the rest.
absl::StatusOr<absl::flat_hash_set<int64_t>> TryLocks(
    Transaction& transaction, std::span<const int64_t> keys);

// `select` gives one row, which exists. False if another write holds it.
absl::StatusOr<bool> TryLockRow(Transaction& transaction, const char* select,
                                Transaction::Params params);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_TRY_LOCK_H_
