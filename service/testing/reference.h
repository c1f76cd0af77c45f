// What the service should answer, worked out the slow way: every step stays in
// a list, and each query walks it. It shares no code with the service.
#ifndef STEPSCOPE_SERVICE_TESTING_REFERENCE_H_
#define STEPSCOPE_SERVICE_TESTING_REFERENCE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "service/testing/reference_calendar.h"
#include "stepscope/v1/common.pb.h"
#include "stepscope/v1/history.pb.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {

// A reply as named numbers, so that any two compare in one way. A refusal is
// its status code, named "error". facts.h reads them from real replies.
using Facts = std::map<std::string, double>;

class Reference {
 public:
  static constexpr int64_t kMinuteUs = ReferenceCalendar::kMinuteUs;
  static constexpr int64_t kHourUs = ReferenceCalendar::kHourUs;
  static constexpr int64_t kDayUs = ReferenceCalendar::kDayUs;

  explicit Reference(std::optional<int64_t> retention_us)
      : retention_us_(retention_us), calendar_(retention_us) {}

  // A trace has one lane, whose records are in order and do not overlap.
  v1::Outcome Push(const v1::PushRequest& request, ReferenceCalendar::Now now);
  // The whole model if `run` is empty. Gives the number of traced steps.
  Facts Delete(const std::string& model, const std::string& run);
  void DropExpiredRuns(ReferenceCalendar::Now now);
  std::set<int64_t> StepTimesUs() const;

  // History coarsens only when this is moved.
  ReferenceCalendar& calendar() { return calendar_; }
  int64_t KeptFromUs(int64_t length_us, bool of_worker_ops) const {
    return calendar_.KeptFromUs(length_us, of_worker_ops);
  }

  Facts OpTable(const v1::Selector& selector) const;
  Facts Summary(const v1::Selector& selector) const;
  Facts TimeSeries(const v1::GetTimeSeriesRequest& request) const;
  // All pages, oldest first. A worker uses a number for one step only.
  Facts Steps(const v1::Selector& selector) const;
  Facts Models() const;
  Facts Runs(const v1::Selector& selector) const;
  Facts Workers(const v1::Selector& selector) const;

  // One trace or one timing.
  struct Step {
    auto Order() const { return std::tie(time_us, number, worker, sequence); }
    int64_t BusyUs() const;

    std::string run;
    std::string worker;
    int64_t time_us = 0;
    std::optional<int64_t> number;
    uint64_t sequence = 0;
    int64_t duration_us = 0;
    std::optional<uint64_t> examples;
    std::map<std::string, int64_t> op_us;  // Empty for a timing.
    bool traced = false;
    bool warmup = false;
  };
  struct Worker {
    std::string run;
    std::string name;
    std::vector<Step> steps;  // In order of arrival.
    std::map<std::string, std::pair<int64_t, std::string>> labels;  // By key.
    int64_t last_push_us = 0;
    std::set<std::string> files;  // Their streams' ids and sequences.
  };
  using WorkerList = std::vector<const Worker*>;
  struct Span {
    int64_t start_us = 0;
    int64_t end_us = INT64_MAX;
  };

 private:
  using Run = std::map<std::string, Worker>;
  struct Selected {
    WorkerList workers;
    WorkerList workers_of_runs;  // Selected or not, of the runs of `workers`.
    bool is_partial() const { return workers.size() < workers_of_runs.size(); }
  };

  // Nothing if the selector names what does not exist.
  std::optional<Selected> Select(const v1::Selector& selector) const;
  // Whole kept windows around the selector's range.
  Span Widen(const v1::Selector& selector, bool of_worker_ops) const;
  // The selector's range. Only an end among a worker's steps of a day that no
  // longer has them one by one moves outwards.
  Span StepSpan(const v1::Selector& selector, const WorkerList& workers) const;
  int64_t WindowLengthUs(v1::Resolution resolution, Span span,
                         bool of_worker_ops) const;

  std::optional<int64_t> retention_us_;
  ReferenceCalendar calendar_;
  std::map<std::string, std::map<std::string, Run>> models_;
  std::set<std::string> committed_;  // Other streams' names and sequences.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TESTING_REFERENCE_H_
