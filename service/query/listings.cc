#include "service/query/listings.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/launch_state.h"
#include "core/base/status_macros.h"
#include "core/record/pulse.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "service/query/aggregate_reader.h"
#include "service/query/page_tokens.h"
#include "service/query/run_pulses.h"
#include "service/query/selection.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

v1::Activity ToProto(const Activity& activity,
                     const std::optional<Rejection>& rejection) {
  v1::Activity result;
  result.set_steps(activity.traced_steps);
  result.set_timed_steps(activity.timed_steps);
  if (activity.has_steps()) {
    *result.mutable_first_step_time() = ToTimestamp(activity.first_time_us);
    *result.mutable_last_step_time() = ToTimestamp(activity.last_time_us);
  }
  *result.mutable_last_push_time() = ToTimestamp(activity.last_push_us);
  if (rejection) {
    *result.mutable_last_rejection()->mutable_time() =
        ToTimestamp(rejection->time_us);
    result.mutable_last_rejection()->set_reason(rejection->reason);
  }
  return result;
}

bool IsInRange(const Selection& selection, const Activity& activity) {
  return !selection.range ||
         (activity.first_time_us < selection.range->end_us &&
          activity.last_time_us >= selection.range->start_us);
}

// `items` are in the order of `key_of`. A page goes on after the last key of
// the one before, so it does not matter what has come or gone meanwhile. A
// listing has no notes: its page token says that it was cut.
template <typename Request, typename Item, typename KeyOf, typename Element,
          typename Fill>
absl::StatusOr<std::string> AppendPage(
    const Request& request, const std::vector<Item>& items, KeyOf key_of,
    google::protobuf::RepeatedPtrField<Element>& list, Fill fill) {
  ASSIGN_OR_RETURN(ListingCursor cursor,
                   ListingCursor::Parse(request.page_token()));
  if (cursor.after) {
    cursor.offset = std::ranges::upper_bound(items, *cursor.after, {}, key_of) -
                    items.begin();
  }
  Notes notes;
  const size_t next =
      Page(cursor.offset, request.page_size())
          .Add(items.size(), list, notes, [&](size_t index, Element& element) {
            fill(items[index], element);
          });
  if (next == items.size()) return "";
  return ListingCursor::TokenAfter(std::invoke(key_of, items[next - 1]));
}

// `runs` begin with the run of each row.
absl::Status AddStates(Context& context, std::span<const RunRow* const> runs,
                       auto& rows) {
  return context.store.Read([&](Transaction& transaction) {
    for (int i = 0; i < rows.size(); ++i) {
      ASSIGN_OR_RETURN(const RunPulses pulses,
                       RunPulses::Read(context, transaction, *runs[i]));
      rows[i].set_state(static_cast<v1::RunState>(pulses.NewestState().state));
    }
    return absl::OkStatus();
  });
}

// By worker id.
absl::StatusOr<std::vector<RunState>> ReadWorkerStates(Context& context,
                                                       Transaction& transaction,
                                                       const SelectedRun& run) {
  std::vector<RunState> states(run.row.workers + 1);
  ASSIGN_OR_RETURN(const RunPulses pulses,
                   RunPulses::Read(context, transaction, run.row, run.workers));
  if (pulses.attempts() == 0) return states;
  const Launch& launch = pulses.launch(pulses.attempts());
  const LaunchState state = pulses.StateOf(pulses.attempts());
  for (size_t i = 0; i < launch.size(); ++i)
    states[pulses.WorkerOf(launch[i]).id] = state.states[i];
  return states;
}

}  // namespace

absl::StatusOr<v1::GetServerResponse> GetServer(Context& context,
                                                const v1::GetServerRequest&) {
  v1::GetServerResponse response;
  response.set_grpc_port(context.ports.grpc);
  response.set_http_port(context.ports.http);
  response.set_lease(context.options.lease);
  return response;
}

absl::StatusOr<v1::ListModelsResponse> GetModels(
    Context& context, const v1::ListModelsRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<RunRow> runs,
                   ReadValue(context.store, ListAllRuns));
  struct Model {
    std::string name;
    uint64_t runs = 0;
    uint64_t workers = 0;
    Activity activity;
    const RunRow* newest = nullptr;
  };
  std::vector<Model> models;
  for (const RunRow& run : runs) {
    if (!context.may_see(run.model)) continue;
    if (models.empty() || models.back().name != run.model)
      models.push_back({.name = run.model});
    ++models.back().runs;
    models.back().workers += run.workers;
    if (run.activity.last_push_us >= models.back().activity.last_push_us)
      models.back().newest = &run;
    models.back().activity.Merge(run.activity);
  }
  v1::ListModelsResponse response;
  std::vector<const RunRow*> listed;
  ASSIGN_OR_RETURN(
      *response.mutable_next_page_token(),
      AppendPage(request, models, &Model::name, *response.mutable_models(),
                 [&](const Model& model, v1::ModelInfo& info) {
                   info.set_name(model.name);
                   info.set_runs(model.runs);
                   listed.push_back(model.newest);
                   info.set_workers(model.workers);
                   *info.mutable_activity() = ToProto(
                       model.activity, context.rejections.Last(model.name));
                 }));
  RETURN_IF_ERROR(AddStates(context, listed, *response.mutable_models()));
  return response;
}

absl::StatusOr<v1::ListRunsResponse> GetRuns(
    Context& context, const v1::ListRunsRequest& request) {
  std::vector<RunRow> runs;
  const v1::Selector& selector = request.selector();
  const bool by_time = selector.has_start_time() || selector.has_end_time();
  RETURN_IF_ERROR(WithSelection(
      context, selector,
      by_time ? ReadWorkers::kAlways : ReadWorkers::kIfFiltered,
      [&](Transaction&, const Selection& selection) {
        for (const SelectedRun& run : selection.runs) {
          const bool in_range =
              !by_time ||
              std::ranges::any_of(run.workers, [&](const WorkerRow& worker) {
                return IsInRange(selection, worker.activity);
              });
          if (in_range) runs.push_back(run.row);
        }
        return absl::OkStatus();
      }));
  v1::ListRunsResponse response;
  std::vector<const RunRow*> listed;
  ASSIGN_OR_RETURN(
      *response.mutable_next_page_token(),
      AppendPage(request, runs, &RunRow::name, *response.mutable_runs(),
                 [&](const RunRow& run, v1::RunInfo& info) {
                   listed.push_back(&run);
                   info.set_name(run.name);
                   info.set_workers(run.workers);
                   *info.mutable_activity() =
                       ToProto(run.activity,
                               context.rejections.Last(run.model, run.name));
                 }));
  RETURN_IF_ERROR(AddStates(context, listed, *response.mutable_runs()));
  return response;
}

absl::StatusOr<v1::ListWorkersResponse> GetWorkers(
    Context& context, const v1::ListWorkersRequest& request) {
  struct Worker {
    // No name holds a NUL, so this sorts by run and then by name.
    std::string key() const { return run + '\0' + row.name; }

    std::string run;
    WorkerRow row;
    RunState state;
  };
  std::vector<Worker> workers;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        for (const SelectedRun& run : selection.runs) {
          ASSIGN_OR_RETURN(const std::vector<RunState> states,
                           ReadWorkerStates(context, transaction, run));
          for (const WorkerRow& row : run.workers) {
            if (IsInRange(selection, row.activity))
              workers.push_back({run.row.name, row, states[row.id]});
          }
        }
        return absl::OkStatus();
      }));
  const auto fill = [&](const Worker& worker, v1::WorkerInfo& info) {
    const WorkerRow& row = worker.row;
    info.set_run(worker.run);
    info.set_name(row.name);
    info.set_state(static_cast<v1::RunState>(worker.state));
    for (const auto& [key, label] : row.labels)
      (*info.mutable_labels())[key] = label.value;
    *info.mutable_activity() = ToProto(
        row.activity, context.rejections.Last(request.selector().model(),
                                              worker.run, row.name));
    if (row.last_step) info.set_last_step(*row.last_step);
    if (const auto device = ParseDevice(row.device))
      *info.mutable_device() = *device;
  };
  v1::ListWorkersResponse response;
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   AppendPage(request, workers, &Worker::key,
                              *response.mutable_workers(), fill));
  return response;
}

}  // namespace stepscope
