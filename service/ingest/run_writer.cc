#include "service/ingest/run_writer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/model/peer_group.h"
#include "service/base/log.h"
#include "service/ingest/capture_progress.h"
#include "service/tables/calendar.h"
#include "service/tables/collectives.h"
#include "service/tables/last_words.h"

namespace stepscope {
namespace {

Activity ActivityOf(const Push& push) {
  Activity activity{.last_push_us = push.arrival_us};
  if (!push.steps.empty())
    activity.Merge({push.steps.size(), 0, push.key.time_us, push.key.time_us});
  if (push.timings && !push.timings->by_time.empty()) {
    const std::vector<Timing>& all = push.timings->by_time;
    const uint64_t steps = std::ranges::count(all, false, &Timing::is_phase);
    activity.Merge({0, steps, all.front().time_us, all.back().time_us});
  }
  return activity;
}

// Call it once the push's records are added.
void Extend(const Push& push, const Activity& activity, Stint& stint) {
  stint.first_step_us = std::min(stint.first_step_us, activity.first_time_us);
  stint.last_step_us = std::max(stint.last_step_us, activity.last_time_us);
  stint.timed_steps += activity.timed_steps;
  if (!push.timings) return;
  const auto& [timings, loop, plan, capture, heartbeat] = *push.timings;
  if (loop && loop->end_us >= stint.loop.end_us) stint.loop = *loop;
  for (const Timing& timing : timings) {
    if (timing.is_phase) continue;
    stint.last_number = std::max(stint.last_number, timing.number);
    const StepKey& first = *stint.warmups.timed;
    if (timing.time_us == first.time_us && timing.number == first.number)
      stint.first_duration_ps = timing.duration_ps;
  }
}

}  // namespace

absl::Status RunWriter::Write(Transaction& transaction) {
  if (absl::Status loaded = Load(transaction); absl::IsDataLoss(loaded)) {
    // Nothing is written yet, so the batch's other runs can go on.
    had_its_turn_ = true;
    dictionary_.reset();
    // The cache may hold what the store has lost.
    if (run_) context_.registry.Forget(run_->model, run_->name, run_->id);
    for (Push* push : pushes_)
      push->ack.status = absl::UnavailableError(loaded.message());
    return absl::OkStatus();
  } else if (!loaded.ok() || !had_its_turn_) {
    return loaded;
  }
  for (Push* push : pushes_) {
    if (!Admit(*push)) continue;
    if (!run_) RETURN_IF_ERROR(CreateRun(transaction, *push));
    if (run_) Apply(transaction, *push);
    if (run_ && push->timings) GiveCommands(*push);
  }
  if (changed_) Save(transaction);
  return absl::OkStatus();
}

void RunWriter::GiveCommands(Push& push) const {
  push.ack.plan = run_->plan.value;
  if (workers_.at(push.key.worker)
          .row.IsAwaitedIn(run_->capture, push.arrival_us))
    push.ack.capture = run_->capture;
}

absl::Status RunWriter::Load(Transaction& transaction) {
  const std::string& model = pushes_[0]->model;
  const std::string& run = pushes_[0]->run;
  ASSIGN_OR_RETURN(run_, FindRun(transaction, model, run));
  ASSIGN_OR_RETURN(had_its_turn_, run_ ? TryLockRunRow(transaction, run_->id)
                                       : TryLockRunCounter(transaction));
  if (!had_its_turn_) return absl::OkStatus();
  if (run_) {
    live_ = context_.registry.Get(*run_);
    dictionary_ = live_->dictionary.Take();
    RETURN_IF_ERROR(dictionary_->CatchUp(transaction, *run_));
  }
  for (const Push* push : pushes_) {
    const std::string& name = push->key.worker;
    if (!workers_.contains(name)) {
      std::optional<WorkerRow> row;
      if (run_) {
        ASSIGN_OR_RETURN(row, FindWorker(transaction, run_->id, name));
      }
      workers_[name].row = row ? *std::move(row) : WorkerRow{.name = name};
    }
    if (push->stream_id.empty()) continue;
    if (const auto [stream, added] =
            streams_.try_emplace({name, push->stream_id});
        added) {
      ASSIGN_OR_RETURN(
          stream->second.sequences,
          GetStream(transaction, {model, run, name, push->stream_id}));
    }
  }
  return absl::OkStatus();
}

bool RunWriter::Admit(Push& push) {
  Ack& ack = push.ack;
  if (!push.stream_id.empty()) {
    const SequenceSet::State state =
        streams_.at({push.key.worker, push.stream_id})
            .sequences.StateOf(ack.sequence);
    ack.duplicate = state == SequenceSet::State::kCommitted;
    if (state == SequenceSet::State::kForgotten) {
      ack.status = absl::InvalidArgumentError(absl::StrCat(
          "sequence ", ack.sequence, " is older than the newest ",
          SequenceSet::kMaxRanges,
          " ranges that its stream has committed, so it may be a duplicate"));
    }
    if (state != SequenceSet::State::kNew) return false;
  }
  if (push.run_with_graph &&
      (!run_ || run_->identity() != *push.run_with_graph)) {
    context_.registry.Forget(push.model, push.run, push.run_with_graph->id);
    ack.status = absl::UnavailableError(
        "the run was deleted, or the database restarted, while the request was "
        "read");
    return false;
  }
  ack.status = CheckLimits(push, workers_.at(push.key.worker).row);
  return ack.status.ok();
}

absl::Status RunWriter::CheckLimits(const Push& push,
                                    const WorkerRow& worker) const {
  const Options& options = context_.options;
  if (worker.id == 0 && run_ && run_->workers >= options.max_run_workers) {
    return LimitError("the run", options.max_run_workers, "workers",
                      "--max-run-workers");
  }
  const size_t new_labels = std::ranges::count_if(
      push.labels,
      [&](const auto& label) { return !worker.labels.contains(label.first); });
  if (new_labels > 0 &&
      worker.labels.size() + new_labels > options.max_labels) {
    return LimitError("the worker", options.max_labels, "labels",
                      "--max-labels");
  }
  return absl::OkStatus();
}

absl::Status RunWriter::CreateRun(Transaction& transaction, Push& push) {
  const Options& options = context_.options;
  ASSIGN_OR_RETURN(const std::optional<int64_t> id,
                   AllocateRunId(transaction, push.model, options.max_models));
  if (id) {
    run_ = {.id = *id,
            .model = push.model,
            .name = push.run,
            .incarnation = transaction.incarnation()};
    dictionary_ = std::make_unique<Dictionary>(options.catalog_limits);
  } else {
    push.ack.status =
        LimitError("a new model", options.max_models, "models", "--max-models");
  }
  return absl::OkStatus();
}

void RunWriter::Apply(Transaction& transaction, Push& push) {
  Worker& worker = workers_.at(push.key.worker);
  WorkerRow& row = worker.row;
  changed_ = worker.changed = true;
  if (row.id == 0) row.id = ++run_->workers;
  if (!push.stream_id.empty()) {
    Stream& stream = streams_.at({push.key.worker, push.stream_id});
    stream.sequences.Insert(push.ack.sequence);
    stream.changed = true;
  }

  const Activity activity = ActivityOf(push);
  row.activity.Merge(activity);
  run_->activity.Merge(activity);
  Stint* const stint =
      push.start_us ? &StintOf(transaction, *push.start_us, worker) : nullptr;
  Warmups& warmups = stint != nullptr ? stint->warmups : row.warmups;
  for (const auto& [key, value] : push.labels)
    row.labels[key].Offer(value, push.key.time_us);
  if (const std::string key(kPeerGroupLabel);
      !push.peer_group.empty() &&
      (row.labels.contains(key) ||
       row.labels.size() < context_.options.max_labels))
    row.labels[key].Offer(push.peer_group, /*offered_us=*/0);
  if (push.device && !(push.device_is_from_trace && row.device.has_value())) {
    const int64_t time_us = push.device_is_from_trace ? 0 : push.key.time_us;
    run_->device_changed |=
        run_->device.has_value() && run_->device.value != *push.device;
    run_->device.Offer(*push.device, time_us);
    row.device.Offer(*push.device, time_us);
  }

  for (const GraphOrigin origin :
       {GraphOrigin::kDefined, GraphOrigin::kExecuted}) {
    if (const auto& nodes = push.nodes[static_cast<size_t>(origin)]) {
      dictionary_->AddNodes(transaction, *run_, origin, *nodes);
    }
  }
  graph_fingerprints_.insert(graph_fingerprints_.end(),
                             push.graph_fingerprints.begin(),
                             push.graph_fingerprints.end());
  if (!push.cost_graph.empty()) {
    OfferCostGraph(transaction, run_->id, row.id, push.key, push.cost_graph);
  }

  AdvanceCapture(push, run_->capture, row.capture);
  const uint64_t capture_id =
      push.capture_id <= run_->capture.id ? push.capture_id : 0;
  for (auto& [number, measured] : std::exchange(push.steps, {})) {
    StepRecord step = dictionary_->Bind(push.sites, std::move(measured));
    StepKey key = push.key;
    key.number = number;
    row.last_step = std::max(row.last_step, number);
    if (!step.layout.collectives.empty()) {
      AddCollectives(transaction, run_->id, row.id, ++row.collective_steps,
                     run_->next_serial, key, step);
    }
    AddRecord(transaction,
              {{.key = std::move(key),
                .figures = step.figures,
                .has_timeline = true,
                .capture_id = capture_id},
               std::move(step)},
              &warmups.traced, worker);
  }
  if (push.timings) AddTimings(transaction, push, warmups.timed, worker);
  if (stint == nullptr) return;
  Extend(push, activity, *stint);
  if (push.timings && push.timings->heartbeat) {
    push.timings->heartbeat->Apply(transaction,
                                   {run_->id, stint->start_us, row.id}, *stint);
    run_->heard_us = std::max(run_->heard_us + 1, push.arrival_us);
  }
}

Stint& RunWriter::StintOf(Transaction& transaction, int64_t start_us,
                          Worker& worker) {
  std::vector<Stint>& stints = worker.row.stints;
  const auto find = [&] {
    return std::ranges::lower_bound(stints, start_us, {}, &Stint::start_us);
  };
  if (const auto known = find();
      known != stints.end() && known->start_us == start_us)
    return *known;
  if (stints.size() >= WorkerRow::kMaxStints) {
    const Warmups& oldest = stints.front().warmups;
    if (oldest.traced)
      Demote(transaction, *oldest.traced, Backlog::kTracedWeight, worker);
    if (oldest.timed) Demote(transaction, *oldest.timed, 1, worker);
    for (const LastWords kind : {LastWords::kStall, LastWords::kEnding}) {
      DeleteLastWords(transaction,
                      {run_->id, stints.front().start_us, worker.row.id}, kind);
    }
    stints.erase(stints.begin());
  }
  return *stints.insert(find(), {.start_us = start_us});
}

void RunWriter::AddTimings(Transaction& transaction, const Push& push,
                           std::optional<StepKey>& warmup, Worker& worker) {
  if (const auto& plan = push.timings->plan)
    run_->plan.Offer(*plan, push.key.time_us);
  const std::vector<Timing>& timings = push.timings->by_time;
  const auto key_of = [&](const Timing& timing) {
    return StepKey{timing.time_us, timing.number, push.key.worker,
                   push.key.sequence, static_cast<uint64_t>(run_->next_serial)};
  };
  // A warm-up step has a record to itself.
  auto own = std::ranges::find(timings, false, &Timing::is_phase);
  if (own != timings.end() && warmup && key_of(*own) >= *warmup)
    own = timings.end();
  for (auto first = timings.begin(); first != timings.end();) {
    const int64_t end_us =
        WindowStart(Level::kMinute, first->time_us) + kUsPerMinute;
    const auto end =
        first == own
            ? first + 1
            : std::ranges::lower_bound(first, first < own ? own : timings.end(),
                                       end_us, {}, &Timing::time_us);
    for (auto timing = first; timing != end; ++timing) {
      worker.row.last_step = std::max(worker.row.last_step, timing->number);
    }
    AddRecord(transaction,
              {.record = {.key = key_of(*first), .timings = {first, end}}},
              first == own ? &warmup : nullptr, worker);
    first = end;
  }
}

void RunWriter::Demote(Transaction& transaction, const StepKey& warmup,
                       int64_t weight, Worker& worker) {
  DemoteWarmup(transaction, run_->id, worker.row.id,
               static_cast<int64_t>(warmup.serial), run_->next_serial++);
  worker.backlog_weight += weight;
  warmup_replaced_ = true;
}

void RunWriter::AddRecord(Transaction& transaction,
                          LiveTotals::Commit::Entry entry,
                          std::optional<StepKey>* warmup, Worker& worker) {
  Record& record = entry.record;
  record.worker_id = worker.row.id;
  record.serial = run_->next_serial++;
  record.key.serial = record.serial;
  record.warmup = warmup != nullptr && (!*warmup || record.key < **warmup);
  if (record.warmup) {
    if (*warmup)
      Demote(transaction, **warmup, Backlog::WeightOf(record), worker);
    *warmup = record.key;
  } else {
    worker.backlog_weight += Backlog::WeightOf(record);
  }
  InsertRecord(transaction, run_->id, record,
               record.figures ? entry.step.EncodeEvents() : "");
  entry.step.layout = {};  // Totals have no use for it.
  commit_.entries.push_back(std::move(entry));
}

void RunWriter::Save(Transaction& transaction) {
  const int64_t now_us = context_.time.Now().latest_us;
  dictionary_->SaveCatalog(transaction, *run_);
  for (const auto& [name, worker] : workers_) {
    if (worker.changed) PutWorker(transaction, run_->id, worker.row);
    if (worker.backlog_weight > 0) {
      run_->unfolded_weight += worker.backlog_weight;
      ChangeBacklog(transaction,
                    {run_->id, worker.row.id, worker.backlog_weight, now_us});
    }
  }
  for (const auto& [key, stream] : streams_) {
    if (!stream.changed) continue;
    PutStream(transaction, {run_->model, run_->name, key.first, key.second},
              stream.sequences, now_us);
  }
  if (warmup_replaced_) run_->reload_below_serial = run_->next_serial;
  PutRun(transaction, *run_);
}

void RunWriter::Publish() {
  if (!dictionary_) return;
  if (!live_) {
    live_ = context_.registry.Get(*run_);
    Log(LogLevel::kInfo, "new run",
        {{"model", run_->model}, {"run", run_->name}});
  }
  commit_.dictionary = dictionary_->Snapshot();
  live_->dictionary.Put(std::move(dictionary_));
  if (!graph_fingerprints_.empty())
    live_->imports.NoteGraphs(graph_fingerprints_);
  // A calculator cannot give a step back, so the next query reloads.
  if (!warmup_replaced_) live_->totals.Advance(std::move(commit_));
}

}  // namespace stepscope
