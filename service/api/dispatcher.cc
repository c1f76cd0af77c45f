#include "service/api/dispatcher.h"

#include <cstddef>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "service/api/authorize.h"
#include "service/api/stoppable_store.h"
#include "service/base/log.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {
namespace {

using google::protobuf::Message;
using Stage = Call::Stage;

// CPU time, so that a busy machine makes no query large.
constexpr absl::Duration kSmallQueryTime = absl::Milliseconds(25);
// A query that mostly waits for the store is large after this long.
constexpr absl::Duration kSmallQueryWait = absl::Milliseconds(500);

absl::Duration ThreadCpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

absl::Status StartAgain(Call& call, Stage stage) {
  call.starts_again_at = stage;
  return absl::CancelledError("the query must start again on other threads");
}

// That of its selector, if it has one.
std::string ModelOf(const Message& request) {
  const auto* field = request.GetDescriptor()->FindFieldByName("selector");
  if (field == nullptr) return "";
  return google::protobuf::DownCastMessage<v1::Selector>(
             request.GetReflection()->GetMessage(request, field))
      .model();
}

// Says whether a call should go on. Cheap enough for every row.
class Watch {
 public:
  Watch(Call& call, absl::Duration timeout) : call_(call), timeout_(timeout) {}

  absl::Status operator()() {
    if (const absl::Time now = absl::Now(); stop_.ok() && now >= next_look_) {
      next_look_ = now + absl::Milliseconds(1);
      stop_ = Look(now);
    }
    return stop_;
  }

 private:
  absl::Status Look(absl::Time now) {
    if (now >= call_.deadline)
      return absl::DeadlineExceededError("the query's deadline has passed");
    if (now >= start_ + timeout_) {
      return absl::DeadlineExceededError(
          absl::StrCat("the query passes the limit of ",
                       absl::FormatDuration(timeout_), " (--query-timeout)"));
    }
    if (call_.cancelled())
      return absl::CancelledError("the query was cancelled");
    if (call_.stage == Stage::kSmall && (now >= start_ + kSmallQueryWait ||
                                         ThreadCpuTime() >= call_.small_until))
      return StartAgain(call_, Stage::kLarge);
    return call_.caller.Renew();
  }

  Call& call_;
  const absl::Duration timeout_;
  const absl::Time start_ = absl::Now();
  absl::Time next_look_ = absl::InfinitePast();
  absl::Status stop_;
};

// Whether `call` may take `bytes` in all, with no waiting.
bool TryToCover(Context& context, Call& call, size_t bytes) {
  return call.stage != Stage::kLarge
             ? bytes <= context.options.Memory().small_query_bytes
             : context.large_work.TryToCover(call.memory, bytes);
}

absl::Status Cover(Context& context, Call& call, size_t bytes, Watch& watch) {
  return call.stage != Stage::kLarge
             ? StartAgain(call, Stage::kLarge)
             : context.large_work.Cover(call.memory, bytes, watch);
}

// A query learns its size inside a transaction, where it must not wait: it
// would keep the store from those that it waits for. So it starts again.
Method::Reply CallWithinMemory(const Method& method, const Message& request,
                               Context& context, Call& call, Watch& watch) {
  const size_t most_bytes = context.options.Memory().large_work_bytes;
  while (true) {
    size_t wanted_bytes = 0;
    bool covered = true;
    context.reserve_memory = [&](size_t bytes) {
      if (bytes > most_bytes) {
        return LimitError("what the query selects", most_bytes,
                          "bytes of memory", "--memory-limit");
      }
      wanted_bytes += bytes;
      covered = covered && TryToCover(context, call, wanted_bytes);
      return covered ? absl::OkStatus()
                     : absl::CancelledError("the query must wait for memory");
    };
    if (Method::Reply reply = method.call(context, request); covered)
      return reply;
    // Twice as much, so that a query of many runs starts only a few times.
    RETURN_IF_ERROR(Cover(context, call, 2 * wanted_bytes, watch));
  }
}

}  // namespace

Dispatcher::Dispatcher(Context& context)
    : context_(context),
      large_pool_("query-large", MemoryPlan::kLargeQueryThreads,
                  Urgency::kBackground),
      small_pool_("query", MemoryPlan::kSmallQueryThreads,
                  Urgency::kInteractive),
      sorting_pool_("query-sort", 1, Urgency::kInteractive) {}

absl::Status Dispatcher::Post(Job job) {
  constexpr size_t kMaxWaiting = 1024;
  constexpr size_t kMaxHeldBytes = 4 * kMaxRequestBytes;
  // Tokens take turns, and one with nothing waiting always gets in.
  const std::string_view token = job.call->caller.name();
  const size_t own = sorting_pool_.queued(token) + small_pool_.queued(token) +
                     large_pool_.queued(token);
  if (own > 0 &&
      (queued() >= kMaxWaiting || held_bytes_ + job.held_bytes > kMaxHeldBytes))
    return absl::UnavailableError("too many queries are waiting");
  Enqueue(std::move(job), small_jobs_ < MemoryPlan::kSmallQueryThreads
                              ? Stage::kSmall
                              : Stage::kSorting);
  return absl::OkStatus();
}

void Dispatcher::Enqueue(Job job, Stage stage) {
  const std::string token(job.call->caller.name());
  const std::string model = job.call->model;
  job.call->stage = stage;
  held_bytes_ += job.held_bytes;
  small_jobs_ += stage == Stage::kSmall ? 1 : 0;
  WorkerPool& pool = stage == Stage::kSorting ? sorting_pool_
                     : stage == Stage::kSmall ? small_pool_
                                              : large_pool_;
  pool.Run(
      token, [this, job = std::move(job)]() mutable { Run(std::move(job)); },
      model);
}

void Dispatcher::Run(Job job) {
  held_bytes_ -= job.held_bytes;
  Call& call = *job.call;
  const bool is_small = call.stage == Stage::kSmall;
  call.small_until = ThreadCpuTime() + kSmallQueryTime;
  absl::Status status = job.work(call);
  call.memory.Release();
  small_jobs_ -= is_small ? 1 : 0;
  if (const auto stage = std::exchange(call.starts_again_at, std::nullopt)) {
    Enqueue(std::move(job), *stage);
  } else {
    std::move(job.done)(std::move(status));
  }
}

absl::Status Dispatcher::AwaitRoomToParse(Call& call, size_t bytes) {
  // Two bytes of a list can become a whole string.
  constexpr size_t kGrowth = 32;
  constexpr size_t kNegligibleBytes = 1 << 10;
  if (bytes <= kNegligibleBytes || TryToCover(context_, call, kGrowth * bytes))
    return absl::OkStatus();
  Watch watch(call, context_.options.query_timeout);
  return Cover(context_, call, kGrowth * bytes, watch);
}

Method::Reply Dispatcher::Answer(Call& call, const Method& method,
                                 const Message& request) {
  call.model = ModelOf(request);
  if (call.stage == Stage::kSorting) return StartAgain(call, Stage::kSmall);
  // What changes the store must not start twice.
  if (method.scope != AccessScope::kRead) call.stage = Stage::kLarge;
  Watch watch(call, context_.options.query_timeout);
  RETURN_IF_ERROR(watch());
  RETURN_IF_ERROR(Authorize(call.caller, method.scope, request));

  StoppableStore store(context_.store, watch);
  Context own(context_, store, [&call](std::string_view model) {
    return call.caller.MaySee(model);
  });
  Method::Reply reply = CallWithinMemory(method, request, own, call, watch);
  if (method.scope == AccessScope::kAdmin && reply.ok() &&
      !call.caller.name().empty()) {
    Log(LogLevel::kInfo, "used the scope admin",
        {{"token", call.caller.name()}, {"request", request.GetTypeName()}});
  }
  return reply;
}

}  // namespace stepscope
