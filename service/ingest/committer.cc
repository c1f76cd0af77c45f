#include "service/ingest/committer.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/base/counters.h"
#include "service/ingest/run_writer.h"
#include "service/store/try_lock.h"
#include "service/tables/garbage.h"
#include "service/tables/runs.h"
#include "service/tables/streams.h"

namespace stepscope {
namespace {

using Clock = LockedRuns::Clock;

// Together they keep a transaction to some tens of milliseconds.
constexpr size_t kMaxBatchPushes = 512;
constexpr size_t kMaxBatchEvents = 1'000'000;

// Under load, commits start no more often than this: each has a fixed cost, and
// a quick store would pay it for nearly every push.
constexpr absl::Duration kBusyPeriod = absl::Milliseconds(2);

// A large fleet's heartbeats would otherwise pay for a sync every few.
constexpr std::chrono::milliseconds kRoutineDelay(100);

size_t EventsOf(const Push& push) {
  return (push.timings ? push.timings->by_time.size() : 0) + push.events();
}

bool IsFull(size_t pushes, size_t events) {
  return pushes >= kMaxBatchPushes || events >= kMaxBatchEvents;
}

int64_t LockOf(const Push& push) { return RunLock(push.model, push.run); }

std::vector<std::unique_ptr<RunWriter>> WritersFor(
    Context& context, std::span<const std::unique_ptr<Push>> batch) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Push*>>
      by_run;
  for (const auto& push : batch)
    by_run[{push->model, push->run}].push_back(push.get());
  std::vector<std::unique_ptr<RunWriter>> writers;
  writers.reserve(by_run.size());
  for (auto& [name, pushes] : by_run) {
    writers.push_back(std::make_unique<RunWriter>(context, std::move(pushes)));
  }
  return writers;
}

}  // namespace

void Acknowledge(Context& context, Push& push) {
  if (push.ack.rejected()) {
    context.rejections.Add(
        push.model, push.run, push.key.worker,
        {push.arrival_us, std::string(push.ack.status.message())});
  }
  push.charge = {};
  std::move(push.done)(std::move(push.ack));
}

Committer::Committer(Context& context)
    : context_(context),
      writer_id_(absl::Uniform<int64_t>(absl::BitGen(), 0, INT64_MAX)),
      thread_([this] {
        pthread_setname_np(pthread_self(), "commit");
        for (Batch batch = NextBatch(); !batch.empty(); batch = NextBatch()) {
          const absl::Time start = absl::Now();
          CommitBatch(batch);
          if (batch.empty()) continue;
          CountCommit(absl::Now() - start);
          for (const auto& push : batch) Acknowledge(context_, *push);
          const bool under_load = batch.size() > 1;
          batch.clear();
          if (under_load) {
            absl::SleepFor(
                std::min(start + kBusyPeriod - absl::Now(), kBusyPeriod));
          }
        }
      }) {}

Committer::~Committer() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  wake_.Signal();
}

void Committer::Commit(std::unique_ptr<Push> push) {
  const absl::MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const Clock::time_point due =
      now + (push->is_routine() ? kRoutineDelay : Clock::duration::zero());
  // Unless the thread is to wake for an earlier routine one anyway.
  if (waiting_.empty() || due < due_ || due_ <= now) wake_.Signal();
  due_ = waiting_.empty() ? due : std::min(due, due_);
  waiting_.push_back(std::move(push));
}

Committer::Batch Committer::NextBatch() {
  const absl::MutexLock lock(mutex_);
  while (true) {
    while (waiting_.empty() && !stopping_) wake_.Wait(&mutex_);
    if (waiting_.empty()) return {};
    const Clock::time_point now = Clock::now();
    if (now < due_ && !stopping_) {
      wake_.WaitWithTimeout(&mutex_, absl::FromChrono(due_ - now));
      continue;
    }
    locked_runs_.ForgetOld(now);
    Clock::time_point next_try = Clock::time_point::max();
    if (Batch batch = TakeDue(now, next_try); !batch.empty()) return batch;
    wake_.WaitWithTimeout(&mutex_, absl::FromChrono(next_try - now));
  }
}

Committer::Batch Committer::TakeDue(Clock::time_point now,
                                    Clock::time_point& next_try) {
  Batch batch;
  size_t events = 0;
  auto end = waiting_.begin();
  for (; end != waiting_.end() && !IsFull(batch.size(), events); ++end) {
    const Clock::time_point due =
        locked_runs_.empty() ? now : locked_runs_.NextTry(LockOf(**end));
    if (due > now) {
      next_try = std::min(next_try, due);
    } else if (batch.empty() || suspects_.MayShareACommit(*batch[0], **end)) {
      events += EventsOf(**end);
      batch.push_back(std::move(*end));
    }
  }
  waiting_.erase(std::remove(waiting_.begin(), end, nullptr), end);
  return batch;
}

void Committer::CommitBatch(Batch& batch) {
  const std::vector<std::unique_ptr<RunWriter>> writers =
      WritersFor(context_, batch);
  // A retry is harmless with a stream id. Without, the outcome must be known.
  const bool needs_outcome = std::ranges::any_of(
      batch, [](const auto& push) { return push->stream_id.empty(); });
  if (const absl::Status status = Write(writers, needs_outcome); !status.ok()) {
    if (absl::IsDataLoss(status)) {
      for (const auto& writer : writers)
        suspects_.NoteFailure(writer->lock(), writers.size() == 1);
      // The page may be one that every push needs.
      context_.health.Report(context_.store.Write(ProbeForRoom));
    } else {
      context_.health.Report(status);
    }
    for (const auto& push : batch) {
      push->ack = {push->ack.sequence,
                   absl::UnavailableError(status.message())};
    }
    return;
  }

  absl::flat_hash_set<int64_t> locked;
  for (const auto& writer : writers) {
    if (writer->had_its_turn()) {
      writer->Publish();
      locked_runs_.Forget(writer->lock());
      suspects_.NoteSuccess(writer->lock());
    } else {
      locked.insert(writer->lock());
    }
  }
  // A transaction that wrote nothing says nothing of the store's health.
  if (locked.size() < writers.size()) context_.health.Report(absl::OkStatus());
  if (!locked.empty()) PutOff(locked, batch);
}

absl::Status Committer::Write(
    std::span<const std::unique_ptr<RunWriter>> writers, bool needs_outcome) {
  RETURN_IF_ERROR(context_.store.CheckRoom());
  std::vector<int64_t> locks;
  locks.reserve(writers.size());
  for (const auto& writer : writers) locks.push_back(writer->lock());
  absl::Status status = context_.store.Write([&](Transaction& transaction) {
    if (needs_outcome) transaction.Lock(writer_id_);
    ASSIGN_OR_RETURN(const absl::flat_hash_set<int64_t> held,
                     TryLocks(transaction, locks));
    for (const auto& writer : writers) {
      if (!held.contains(writer->lock()))
        RETURN_IF_ERROR(writer->Write(transaction));
    }
    if (needs_outcome &&
        std::ranges::any_of(writers, &RunWriter::had_its_turn)) {
      PutLastBatch(transaction, writer_id_, ++batch_number_,
                   context_.time.Now().latest_us);
    }
    return absl::OkStatus();
  });
  if (!absl::IsUnknown(status) || !needs_outcome) return status;
  context_.health.Report(status);
  return Resolve();
}

void Committer::PutOff(const absl::flat_hash_set<int64_t>& locked,
                       Batch& batch) {
  // They are in the way if they take other runs' threads, or their memory.
  absl::flat_hash_set<int64_t> holding_threads;
  size_t pushes = 0;
  size_t events = 0;
  for (const auto& push : batch) {
    if (!locked.contains(LockOf(*push))) continue;
    if (push->holds_thread) holding_threads.insert(LockOf(*push));
    ++pushes;
    events += EventsOf(*push);
  }
  const Clock::time_point now = Clock::now();
  Batch again;
  for (std::unique_ptr<Push>& push : batch) {
    const int64_t lock = LockOf(*push);
    if (!locked.contains(lock)) continue;
    const bool in_the_way =
        IsFull(pushes, events) || holding_threads.contains(lock);
    if (locked_runs_.KeepWaiting(lock, in_the_way, now)) {
      again.push_back(std::move(push));
    } else {
      push->ack.status = absl::UnavailableError(
          "another connection to the database holds the run's lock");
    }
  }
  std::erase(batch, nullptr);
  const absl::MutexLock lock(mutex_);
  waiting_.insert(waiting_.begin(), std::make_move_iterator(again.begin()),
                  std::make_move_iterator(again.end()));
}

absl::Status Committer::Resolve() {
  constexpr int kAttempts = 120;
  constexpr absl::Duration kPause = absl::Milliseconds(500);
  absl::Status status;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    int64_t last_batch = 0;
    status = context_.store.Write([&](Transaction& transaction) {
      // It comes free only when that transaction has ended, either way.
      transaction.Lock(writer_id_);
      ASSIGN_OR_RETURN(last_batch, GetLastBatch(transaction, writer_id_));
      return absl::OkStatus();
    });
    if (status.ok()) {
      return last_batch == batch_number_
                 ? status
                 : absl::UnavailableError("the commit was interrupted");
    }
    const absl::MutexLock lock(mutex_);
    if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kPause)) break;
  }
  return absl::UnavailableError(
      absl::StrCat("the request may have been stored, and only a stream_id "
                   "makes a retry safe: ",
                   status.message()));
}

}  // namespace stepscope
