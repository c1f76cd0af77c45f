#include "service/store/postgres_result.h"

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "core/base/status_macros.h"

namespace stepscope {
namespace {

class PostgresRow final : public SqlRow {
 public:
  PostgresRow(const PGresult* result, int row) : result_(result), row_(row) {}

  // Integers of every width are big-endian, in two's complement.
  int64_t Int(int column) const override {
    const std::string_view bytes = Bytes(column);
    const bool negative = !bytes.empty() && (bytes.front() & 0x80) != 0;
    uint64_t bits = negative ? ~uint64_t{0} : 0;
    for (const char byte : bytes) bits = bits << 8 | static_cast<uint8_t>(byte);
    return static_cast<int64_t>(bits);
  }

  std::string_view Bytes(int column) const override {
    return {PQgetvalue(result_, row_, column),
            static_cast<size_t>(PQgetlength(result_, row_, column))};
  }

 private:
  const PGresult* result_;
  int row_;
};

std::string_view Field(const PGresult* result, int field) {
  return absl::NullSafeStringView(PQresultErrorField(result, field));
}

absl::StatusCode CodeOf(std::string_view sqlstate) {
  if (sqlstate == "XX001" || sqlstate == "XX002") {
    return absl::StatusCode::kDataLoss;
  }
  // A rollback, a lack of resources, a lock timeout, an operator, the disk, or
  // a primary that became a standby.
  for (const std::string_view passing :
       {"40", "53", "55P03", "57", "58", "25006"}) {
    if (sqlstate.starts_with(passing)) return absl::StatusCode::kUnavailable;
  }
  return absl::StatusCode::kInternal;
}

}  // namespace

absl::Status ForEachRow(const PGresult* result,
                        absl::FunctionRef<absl::Status(const SqlRow&)> on_row) {
  for (int column = 0; column < PQnfields(result); ++column) {
    if (PQftype(result, column) == kNumericType) {
      return absl::InternalError(absl::StrCat(
          "the column ", PQfname(result, column), " needs a cast to BIGINT"));
    }
  }
  for (int row = 0; row < PQntuples(result); ++row) {
    RETURN_IF_ERROR(on_row(PostgresRow(result, row)));
  }
  return absl::OkStatus();
}

ErrorKind KindOfError(const PGresult* result) {
  const std::string_view severity =
      Field(result, PG_DIAG_SEVERITY_NONLOCALIZED);
  if (severity.empty()) return ErrorKind::kConnection;
  return severity == "ERROR" ? ErrorKind::kStatement : ErrorKind::kSession;
}

absl::Status ErrorStatus(const PGresult* result) {
  const ErrorKind kind = KindOfError(result);
  if (kind == ErrorKind::kConnection) {
    return ConnectionStatus(PQresultErrorMessage(result));
  }
  return {kind == ErrorKind::kSession ? absl::StatusCode::kUnavailable
                                      : CodeOf(Field(result, PG_DIAG_SQLSTATE)),
          absl::StrCat("PostgreSQL: ", Field(result, PG_DIAG_MESSAGE_PRIMARY))};
}

absl::Status ConnectionStatus(std::string_view message) {
  // Further lines only guess at the reason.
  return absl::UnavailableError(absl::StrCat(
      "PostgreSQL is unreachable: ", message.substr(0, message.find('\n'))));
}

}  // namespace stepscope
