#ifndef STEPSCOPE_SERVICE_INGEST_RUN_WRITER_H_
#define STEPSCOPE_SERVICE_INGEST_RUN_WRITER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/record/stint.h"
#include "service/ingest/push.h"
#include "service/registry/context.h"
#include "service/registry/live_totals.h"
#include "service/store/store.h"
#include "service/tables/dictionary.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/streams.h"
#include "service/tables/workers.h"

namespace stepscope {

// Writes one run's share of a batch.
class RunWriter {
 public:
  // `pushes` are of one run, and outlive the writer.
  RunWriter(Context& context, std::vector<Push*> pushes)
      : context_(context), pushes_(std::move(pushes)) {}

  int64_t lock() const { return RunLock(pushes_[0]->model, pushes_[0]->run); }

  // Under that lock. Sets the acknowledgement that each push is to get if the
  // transaction commits. An error is the whole transaction's. It does nothing
  // if it would have to wait for a row.
  absl::Status Write(Transaction& transaction);
  // False until Write has got as far as the pushes.
  bool had_its_turn() const { return had_its_turn_; }

  // After the commit: brings the registry up to date.
  void Publish();

 private:
  struct Worker {
    WorkerRow row;  // Its id is 0 until it has an accepted push.
    int64_t backlog_weight = 0;
    bool changed = false;
  };
  struct Stream {
    SequenceSet sequences;
    bool changed = false;
  };

  // Loads nothing more once it finds the run's row locked.
  absl::Status Load(Transaction& transaction);
  // Decides whether `push` counts, and changes nothing but its acknowledgement.
  bool Admit(Push& push);
  absl::Status CheckLimits(const Push& push, const WorkerRow& worker) const;
  absl::Status CreateRun(Transaction& transaction, Push& push);
  void Apply(Transaction& transaction, Push& push);
  void GiveCommands(Push& push) const;
  Stint& StintOf(Transaction& transaction, int64_t start_us, Worker& worker);
  void AddTimings(Transaction& transaction, const Push& push,
                  std::optional<StepKey>& warmup, Worker& worker);
  // The record takes the place of `warmup`, if there is one and it is earlier.
  void AddRecord(Transaction& transaction, LiveTotals::Commit::Entry entry,
                 std::optional<StepKey>* warmup, Worker& worker);
  // Lets a former warm-up record be folded.
  void Demote(Transaction& transaction, const StepKey& warmup, int64_t weight,
              Worker& worker);
  void Save(Transaction& transaction);

  Context& context_;
  std::vector<Push*> pushes_;
  std::optional<RunRow> run_;
  std::shared_ptr<LiveRun> live_;  // Null for a run that this batch creates.
  std::unique_ptr<Dictionary> dictionary_;
  std::map<std::string_view, Worker> workers_;
  std::map<std::pair<std::string_view, std::string_view>, Stream>
      streams_;  // By worker and id.
  LiveTotals::Commit commit_;
  std::vector<uint64_t> graph_fingerprints_;
  bool had_its_turn_ = false;
  bool changed_ = false;
  bool warmup_replaced_ = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_RUN_WRITER_H_
