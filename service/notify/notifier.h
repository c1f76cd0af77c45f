#ifndef STEPSCOPE_SERVICE_NOTIFY_NOTIFIER_H_
#define STEPSCOPE_SERVICE_NOTIFY_NOTIFIER_H_

#include <cstdint>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "service/notify/events.h"
#include "service/notify/webhook.h"
#include "service/registry/context.h"
#include "service/tables/notices.h"
#include "service/tables/runs.h"

namespace stepscope {

// Watches the runs on one thread, and posts their events on another, so that
// neither ingest nor the watch waits for the webhook. Events go through the
// store, which lets each be sent once however many replicas see it.
class Notifier {
 public:
  Notifier(Context& context, Webhook webhook);
  ~Notifier() { stop_.Notify(); }

 private:
  // What only saves work, by run.
  struct Watched {
    int64_t final_heard_us =
        -1;  // The row's, if nothing can follow without more.
    bool is_running = true;
    int64_t searched_serial = 0;
    int64_t next_search_us = 0;
  };

  void Repeat(const char* name, absl::Status (Notifier::*work)());
  absl::Status WatchRuns();
  absl::Status WatchRun(const RunRow& run, Watched& watched);
  absl::Status SendDue();
  absl::Status Send(const Notice& notice);
  int64_t NowUs() const { return context_.time.Now().latest_us; }

  Context& context_;
  const Webhook webhook_;
  absl::Notification stop_;
  // Only the watch uses these two.
  absl::flat_hash_map<int64_t, Watched> watched_;
  int64_t listening_us_;  // Since when heartbeats could be stored.
  std::jthread watch_;
  std::jthread sender_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_NOTIFY_NOTIFIER_H_
