#include "service/api/dispatcher.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/api/authorize.h"
#include "service/api/plan_lookup.h"
#include "service/api/stoppable_store.h"
#include "service/base/log.h"

namespace stepscope {
namespace {

using google::protobuf::Message;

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
    return call_.caller.Renew();
  }

  Call& call_;
  const absl::Duration timeout_;
  const absl::Time start_ = absl::Now();
  absl::Time next_look_ = absl::InfinitePast();
  absl::Status stop_;
};

// They also wait for the store and for memory, so a few cores need more.
size_t QueryThreads(const Options& options) {
  return std::max<size_t>(4, options.threads);
}

// A query learns its size inside a transaction, where it must not wait: it
// would keep the store from those that it waits for. So it starts again.
Method::Reply CallWithinMemory(const Method& method, const Message& request,
                               Context& context, QueryMemory& memory,
                               QueryMemory::Lease& lease, Watch& watch) {
  while (true) {
    size_t wanted_bytes = 0;
    bool covered = true;
    context.reserve_memory = [&](size_t bytes) {
      wanted_bytes += bytes;
      covered = covered && memory.TryToCover(lease, wanted_bytes);
      return covered ? absl::OkStatus()
                     : absl::CancelledError("the query must wait for memory");
    };
    if (Method::Reply reply = method.call(context, request); covered)
      return reply;
    // Twice as much, so that a query of many runs starts only a few times.
    RETURN_IF_ERROR(memory.Cover(lease, 2 * wanted_bytes, watch));
  }
}

}  // namespace

Dispatcher::Dispatcher(Context& context)
    : context_(context),
      memory_(context.options.memory_limit_bytes / 4,
              QueryThreads(context.options)),
      pool_("query", QueryThreads(context.options), Urgency::kInteractive) {}

absl::Status Dispatcher::Post(const Caller& caller, size_t held_bytes,
                              WorkerPool::Task task) {
  constexpr size_t kMaxWaiting = 1024;
  constexpr size_t kMaxHeldBytes = 4 * kMaxRequestBytes;
  // Tokens take turns, and one with nothing waiting always gets in.
  const size_t own = pool_.queued(caller.name());
  if (own > 0 && (pool_.queued() >= kMaxWaiting ||
                  held_bytes_ + held_bytes > kMaxHeldBytes))
    return absl::UnavailableError("too many queries are waiting");
  held_bytes_ += held_bytes;
  pool_.Run(caller.name(),
            [this, held_bytes, task = std::move(task)]() mutable {
              held_bytes_ -= held_bytes;
              std::move(task)();
            });
  return absl::OkStatus();
}

absl::Status Dispatcher::AwaitRoomToParse(Call& call, size_t bytes) {
  // Two bytes of a list can become a whole string.
  constexpr size_t kGrowth = 32;
  if (memory_.TryToCover(call.memory, kGrowth * bytes)) return absl::OkStatus();
  Watch watch(call, context_.options.query_timeout);
  return memory_.Cover(call.memory, kGrowth * bytes, watch);
}

Method::Reply Dispatcher::Answer(Call& call, const Method& method,
                                 const Message& request) {
  Watch watch(call, context_.options.query_timeout);
  RETURN_IF_ERROR(watch());
  const bool plans_only =
      !call.caller.Permit(method.scope).ok() && IsPlanLookup(request);
  RETURN_IF_ERROR(Authorize(
      call.caller, plans_only ? AccessScope::kPush : method.scope, request));

  StoppableStore store(context_.store, watch);
  Context own(context_, store, [&call](std::string_view model) {
    return call.caller.MaySee(model);
  });
  Method::Reply reply =
      CallWithinMemory(method, request, own, memory_, call.memory, watch);
  if (method.scope == AccessScope::kAdmin && reply.ok() &&
      !call.caller.name().empty()) {
    Log(LogLevel::kInfo, "used the scope admin",
        {{"token", call.caller.name()}, {"request", request.GetTypeName()}});
  }
  return plans_only ? KeepOnlyPlans(reply) : std::move(reply);
}

}  // namespace stepscope
