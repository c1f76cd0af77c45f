#ifndef STEPSCOPE_SERVICE_API_STOPPABLE_STORE_H_
#define STEPSCOPE_SERVICE_API_STOPPABLE_STORE_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"

namespace stepscope {

// A store whose reads ask `go_on` before each statement and row, and fail with
// its error. Queries do their work as rows arrive, so this stops any of them.
// Writes are left to finish.
class StoppableStore : public Store {
 public:
  using Check = absl::FunctionRef<absl::Status()>;

  StoppableStore(Store& store, Check go_on) : store_(store), go_on_(go_on) {}

  absl::Status Read(Body body) override {
    return store_.Read([&](Transaction& transaction) {
      Reading reading(transaction, go_on_);
      return body(reading);
    });
  }
  absl::Status Write(Body body) override { return store_.Write(body); }
  bool exclusive() const override { return store_.exclusive(); }
  std::string Describe() const override { return store_.Describe(); }

 private:
  class Reading : public Transaction {
   public:
    Reading(Transaction& inner, Check go_on) : inner_(inner), go_on_(go_on) {}

    void Execute(const char* sql, Params params) override {
      inner_.Execute(sql, params);
    }
    absl::Status Query(
        const char* sql, Params params,
        absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override {
      RETURN_IF_ERROR(go_on_());
      return inner_.Query(sql, params, [&](const SqlRow& row) {
        RETURN_IF_ERROR(go_on_());
        return on_row(row);
      });
    }
    void Lock(int64_t key) override { inner_.Lock(key); }
    uint64_t incarnation() const override { return inner_.incarnation(); }

   private:
    Transaction& inner_;
    Check go_on_;
  };

  Store& store_;
  Check go_on_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_STOPPABLE_STORE_H_
