#include "core/analysis/straggler_verdict.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/model/text.h"
#include "core/views/notes.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// A check that could not be made for some workers.
struct Gap {
  v1::NoteCode code;
  uint64_t workers;
  std::string note;
  // What is missing and how to get it, for the headline.
  std::string_view missing;
};

std::string Have(uint64_t workers, std::string_view what) {
  return absl::StrCat(Counted(workers, "worker has ", "workers have "), what);
}

// "Worker a is" or "Worker a and 2 others are", given "is" and "are".
std::string Named(const SomeWorkers& workers, std::string_view one,
                  std::string_view many) {
  if (workers.count < 2) return absl::StrCat("Worker ", workers.name, " ", one);
  return absl::StrCat("Worker ", workers.name, " and ",
                      CountOf(workers.count - 1, "other"), " ", many);
}

std::string AreSlower(const SomeWorkers& workers) {
  return absl::StrCat(Named(workers, "takes ", "take up to "),
                      FormatFraction(workers.slowdown), " longer than ");
}

// The one that most needs mending first.
std::vector<Gap> GapsOf(const SearchRemarks& remarks) {
  constexpr size_t kShownLabelBytes = 256;
  constexpr std::string_view kNameRoles =
      "It is not known which workers are peers: give them a label, and name it "
      "with --peer-label.";
  std::vector<Gap> gaps = {
      {v1::NOTE_CODE_TRACE_INCOMPLETE, remarks.with_unknown_time.count,
       absl::StrCat(Named(remarks.with_unknown_time, "has", "have"),
                    " too much unknown time to be judged: it may be work, or "
                    "waiting for peers."),
       "The profiler did not record all that the accelerators did: trace "
       "again, with fewer steps in each trace."},
      {v1::NOTE_CODE_TOO_FEW_STEPS, remarks.too_few_steps,
       Have(remarks.too_few_steps,
            "fewer than two steps after warm-up, too few to be judged."),
       "There are too few steps to tell: trace at least three on each worker, "
       "since its first is left out as warm-up."},
      {v1::NOTE_CODE_TOO_FEW_STEPS, remarks.within_noise.count,
       absl::StrCat(AreSlower(remarks.within_noise),
                    "the median peer, which with so few steps may be chance."),
       "There are too few steps to tell a slower worker from noise: trace more "
       "on each worker."},
      {v1::NOTE_CODE_LABEL_NEEDED, remarks.of_slower_role.count,
       absl::StrCat(AreSlower(remarks.of_slower_role),
                    "workers of other roles, such as other pipeline stages. ",
                    remarks.label_advice),
       "A whole role is slower than the rest, and its steps do not show "
       "whether it has more work: record FLOPs (record_shapes=True in "
       "PyTorch), or compare within roles with --peer-label."},
      {v1::NOTE_CODE_NO_PEERS, remarks.alone,
       Have(remarks.alone,
            remarks.peer_label.empty()
                ? "no peer that runs the same ops; --peer-label can name peers."
                : absl::StrCat(
                      "no peer with the same value of the label \"",
                      CleanUpName(remarks.peer_label, kShownLabelBytes).text,
                      "\".")),
       remarks.listed == 1 ? "There is only one: if the job has more, push "
                             "their steps to the same run."
       : remarks.peer_label.empty()
           ? kNameRoles
           : "Each worker needs a peer with the same value of the label."},
      {v1::NOTE_CODE_NO_PEERS, remarks.with_extra_work,
       Have(remarks.with_extra_work,
            "all the ops of another group and more, which was taken for a "
            "role; if it is extra work, --peer-label can make them peers."),
       kNameRoles},
      {v1::NOTE_CODE_NO_PEERS, remarks.maybe_other_role,
       Have(remarks.maybe_other_role,
            "slower timings than the rest, but half or more of a run may be "
            "another role; --peer-label can name peers."),
       kNameRoles},
      {v1::NOTE_CODE_TOO_FEW_STEPS, remarks.untraced,
       Have(remarks.untraced,
            "fewer than two traced steps after warm-up, so whole step times "
            "were compared; in a synchronous job those hide a straggler."),
       "Step times alone do not show who waits for whom: trace at least three "
       "steps on each worker."},
  };
  std::erase_if(gaps, [](const Gap& gap) { return gap.workers == 0; });
  return gaps;
}

}  // namespace

void SomeWorkers::Add(std::string_view worker, double worker_slowdown) {
  if (count++ > 0 && worker_slowdown <= slowdown) return;
  name = worker;
  slowdown = worker_slowdown;
}

std::string LabelAdvice(const v1::Selector& asked, std::string_view key) {
  const std::string command =
      Suggest("stragglers", asked,
              ShellFlag("--peer-label", key.empty() ? "stage" : key));
  if (!key.empty()) {
    return absl::StrCat("If the label \"", key,
                        "\" tells which workers do the same job, run ", command,
                        ".");
  }
  return absl::StrCat(
      "To compare within stages or other roles, push each worker with a label "
      "such as `--label stage=0`, and run ",
      command, ".");
}

void SetVerdict(const v1::Selector& asked, const SearchRemarks& remarks,
                size_t stragglers, std::span<const v1::StoppedWorker> stopped,
                v1::FindStragglersResponse& reply) {
  Notes& notes = *reply.mutable_notes();
  if (remarks.listed == 0) {
    AddNote(v1::NOTE_CODE_NO_STEPS, 0,
            "The selection holds no steps after warm-up.", notes);
  }
  const std::vector<Gap> gaps = GapsOf(remarks);
  for (const Gap& gap : gaps) AddNote(gap.code, gap.workers, gap.note, notes);
  if (const SomeWorkers& accused = remarks.accused_without_role;
      accused.count > 0) {
    AddNote(v1::NOTE_CODE_LABEL_NEEDED, accused.count,
            absl::StrCat(Named(accused, "may", "may"),
                         " have another role than the rest, such as a "
                         "pipeline's last stage. ",
                         remarks.label_advice),
            notes);
  }

  std::vector<std::string> sentences;
  if (stragglers > 0) {
    sentences.push_back(Counted(stragglers, "worker is a straggler.",
                                "workers are stragglers."));
  }
  if (!stopped.empty()) {
    v1::Selector of_run = WithoutRange(asked);
    of_run.set_run(stopped.back().run());
    sentences.push_back(
        Have(stopped.size(),
             stopped.back().state() == v1::RUN_STATE_UNSPECIFIED
                 ? "stopped pushing."
                 : absl::StrCat("hung or died; ", Suggest("status", of_run),
                                " says how.")));
  }
  // Beside a straggler, a worker may only be waiting for it between steps.
  if (stragglers == 0 && !remarks.late_start.empty())
    sentences.push_back(remarks.late_start);
  if (stragglers == 0 && (remarks.scored == 0 || !gaps.empty())) {
    sentences.emplace_back("Cannot tell yet whether there is a straggler.");
    if (remarks.scored == 0 && remarks.too_few_steps == 0)
      sentences.emplace_back("No worker could be compared with a peer.");
    sentences.emplace_back(gaps.empty()
                               ? "Push some steps, or select other ones."
                               : gaps[0].missing);
  } else if (sentences.empty()) {
    reply.set_healthy(true);
    sentences.emplace_back("No stragglers.");
  }
  if (remarks.of_busier_role.count > 0) {
    sentences.push_back(absl::StrCat(
        AreSlower(remarks.of_busier_role),
        "workers of other roles, such as other pipeline stages, because of "
        "more work."));
  }
  if (remarks.waiting.count > 0) {
    sentences.push_back(absl::StrCat(
        Named(remarks.waiting, "is", "are"),
        " idle longer than the rest, which in a pipeline is taken for waiting "
        "on a straggler."));
  }
  reply.set_message(absl::StrJoin(sentences, " "));
}

}  // namespace stepscope
