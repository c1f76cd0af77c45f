#include "service/ingest/committer.h"

#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/ingest/run_writer.h"
#include "service/metrics/counters.h"
#include "service/tables/streams.h"

namespace stepscope {
namespace {

// Together they keep a transaction to some tens of milliseconds.
constexpr size_t kMaxBatchPushes = 512;
constexpr size_t kMaxBatchEvents = 1'000'000;

// Under load, commits start no more often than this: each has a fixed cost, and
// a quick store would pay it for nearly every push.
constexpr absl::Duration kBusyPeriod = absl::Milliseconds(2);

// In the order of their locks, so that replicas cannot deadlock.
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
  std::ranges::sort(writers, {}, &RunWriter::lock);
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
  waiting_.push_back(std::move(push));
  wake_.Signal();
}

Committer::Batch Committer::NextBatch() {
  const absl::MutexLock lock(mutex_);
  while (waiting_.empty() && !stopping_) wake_.Wait(&mutex_);
  Batch batch;
  size_t events = 0;
  while (!waiting_.empty() && batch.size() < kMaxBatchPushes &&
         events < kMaxBatchEvents) {
    const Push& push = *batch.emplace_back(std::move(waiting_.front()));
    waiting_.pop_front();
    events += push.timings.size() + push.events();
  }
  return batch;
}

void Committer::CommitBatch(const Batch& batch) {
  const std::vector<std::unique_ptr<RunWriter>> writers =
      WritersFor(context_, batch);
  std::vector<int64_t> locks;
  locks.reserve(writers.size());
  for (const auto& writer : writers) locks.push_back(writer->lock());
  // A retry is harmless with a stream id. Without, the outcome must be known.
  const bool needs_outcome = std::ranges::any_of(
      batch, [](const auto& push) { return push->stream_id.empty(); });

  absl::Status status = context_.store.Write([&](Transaction& transaction) {
    for (const int64_t lock : locks) transaction.Lock(lock);
    for (const auto& writer : writers)
      RETURN_IF_ERROR(writer->Write(transaction));
    if (needs_outcome) {
      PutLastBatch(transaction, writer_id_, ++batch_number_,
                   context_.options.NowUs());
    }
    return absl::OkStatus();
  });
  if (absl::IsUnknown(status) && needs_outcome) {
    context_.health.Report(status);
    status = Resolve(locks);
  }
  context_.health.Report(status);

  if (status.ok()) {
    for (const auto& writer : writers) writer->Publish();
    return;
  }
  for (const auto& push : batch) {
    push->ack = {push->ack.sequence, absl::UnavailableError(status.message())};
  }
}

absl::Status Committer::Resolve(std::span<const int64_t> locks) {
  constexpr int kAttempts = 120;
  constexpr absl::Duration kPause = absl::Milliseconds(500);
  absl::Status status;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    int64_t last_batch = 0;
    status = context_.store.Write([&](Transaction& transaction) {
      // The locks come free only when that transaction has ended, either way.
      for (const int64_t lock : locks) transaction.Lock(lock);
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
