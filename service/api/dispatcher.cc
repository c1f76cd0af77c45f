#include "service/api/dispatcher.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/api/authorize.h"
#include "service/api/plan_lookup.h"
#include "service/api/stoppable_store.h"
#include "service/base/log.h"

namespace stepscope {

using google::protobuf::Message;

Dispatcher::Dispatcher(Context& context)
    : context_(context),
      pool_("query", std::max(4U, std::thread::hardware_concurrency()),
            Urgency::kInteractive) {}

Method::Reply Dispatcher::AnswerAndWait(Call call, const Method& method,
                                        const Message& request) {
  Method::Reply reply;
  RETURN_IF_ERROR(Wait(call.caller, request.ByteSizeLong(),
                       [&] { reply = Answer(call, method, request); }));
  return reply;
}

absl::Status Dispatcher::RunAndWait(Call call, AccessScope scope,
                                    const Message& request, Work work) {
  absl::Status status;
  RETURN_IF_ERROR(Wait(call.caller, request.ByteSizeLong(),
                       [&] { status = Run(call, scope, request, work); }));
  return status;
}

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

Method::Reply Dispatcher::Answer(Call& call, const Method& method,
                                 const Message& request) {
  RETURN_IF_ERROR(call.caller.Renew());
  const bool plans_only =
      !call.caller.Permit(method.scope).ok() && IsPlanLookup(request);
  Method::Reply reply;
  RETURN_IF_ERROR(Run(call, plans_only ? AccessScope::kPush : method.scope,
                      request, [&](Context& context) {
                        reply = method.call(context, request);
                        return absl::OkStatus();
                      }));
  if (method.scope == AccessScope::kAdmin && reply.ok()) {
    Log(LogLevel::kInfo, "did as an administrator asked",
        {{"request", request.GetTypeName()}, {"token", call.caller.name()}});
  }
  return plans_only ? KeepOnlyPlans(reply) : std::move(reply);
}

absl::Status Dispatcher::Run(Call& call, AccessScope scope,
                             const Message& request, Work work) {
  const absl::Duration timeout = context_.options.query_timeout;
  const absl::Time timed_out = absl::Now() + timeout;
  absl::Time next_look = absl::InfinitePast();
  absl::Status stop;
  const auto look = [&](absl::Time now) {
    if (now >= call.deadline)
      return absl::DeadlineExceededError("the query's deadline has passed");
    if (now >= timed_out) {
      return absl::DeadlineExceededError(
          absl::StrCat("the query passes the limit of ",
                       absl::FormatDuration(timeout), " (--query-timeout)"));
    }
    if (call.cancelled())
      return absl::CancelledError("the query was cancelled");
    return call.caller.Renew();
  };
  const auto go_on = [&] {
    if (const absl::Time now = absl::Now(); stop.ok() && now >= next_look) {
      next_look = now + absl::Milliseconds(1);
      stop = look(now);
    }
    return stop;
  };
  RETURN_IF_ERROR(go_on());
  RETURN_IF_ERROR(Authorize(call.caller, scope, request));
  StoppableStore store(context_.store, go_on);
  Context own(context_, store, [&call](std::string_view model) {
    return call.caller.MaySee(model);
  });
  return work(own);
}

absl::Status Dispatcher::Wait(const Caller& caller, size_t held_bytes,
                              absl::FunctionRef<void()> task) {
  absl::Notification done;
  RETURN_IF_ERROR(Post(caller, held_bytes, [&] {
    task();
    done.Notify();
  }));
  done.WaitForNotification();
  return absl::OkStatus();
}

}  // namespace stepscope
