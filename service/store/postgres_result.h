// libpq's results as rows and statuses.
#ifndef STEPSCOPE_SERVICE_STORE_POSTGRES_RESULT_H_
#define STEPSCOPE_SERVICE_STORE_POSTGRES_RESULT_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "libpq-fe.h"
#include "service/store/store.h"

namespace stepscope {

// From PostgreSQL's catalogue, where they never change.
inline constexpr Oid kByteaType = 17;
inline constexpr Oid kBigintType = 20;
inline constexpr Oid kNumericType = 1700;

// `result` must be in the binary format.
absl::Status ForEachRow(const PGresult* result,
                        absl::FunctionRef<absl::Status(const SqlRow&)> on_row);

enum class ErrorKind : uint8_t {
  kStatement,   // The server refused a statement.
  kSession,     // The server ended the session.
  kConnection,  // The server said nothing: the error is libpq's.
};

ErrorKind KindOfError(const PGresult* result);

// A failed result, with the codes that Store promises.
absl::Status ErrorStatus(const PGresult* result);

// UNAVAILABLE, with libpq's `message` on one line.
absl::Status ConnectionStatus(std::string_view message);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_POSTGRES_RESULT_H_
