// Follows work back across threads, to the moment when the user's program asked
// for it. An event that hands work over is a producer, and the event that takes
// it up is a consumer with the same link.
#ifndef STEPSCOPE_CORE_IMPORT_XSPACE_CAUSES_H_
#define STEPSCOPE_CORE_IMPORT_XSPACE_CAUSES_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/xspace/nesting.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {

// A type and an id.
using Link = std::pair<int64_t, int64_t>;

std::optional<Link> ProducerLink(const Stats& stats);
std::optional<Link> ConsumerLink(const Stats& stats);

// Why a thread is doing something.
struct Cause {
  // When the work was handed over, if it came from elsewhere.
  std::optional<absl::int128> asked_ps;
  bool in_runtime = false;  // Within any call or any work that was handed over.
  bool is_eager = false;
  bool in_pipeline = false;  // Part of a function that tf.data runs.
};

struct ThreadRange {
  absl::int128 start_ps = 0;
  absl::int128 end_ps = 0;
  uint32_t thread = 0;
};

class Causes {
 public:
  void AddProducer(Link link, uint32_t thread, absl::int128 time_ps);
  void AddConsumer(Link link, const ThreadRange& range);
  // A call from Python, of a single op or of a function.
  void AddCall(const ThreadRange& range, bool is_eager);
  void AddPipelineFunction(const ThreadRange& range);

  // Call it once, between adding and asking.
  void Finish();

  Cause At(uint32_t thread, absl::int128 time_ps) const;
  // Of the consumer of `link` that starts at `time_ps`. Links are reused, so
  // its producer is the last before it.
  std::optional<Cause> OfConsumer(Link link, absl::int128 time_ps) const;

 private:
  enum class Kind : uint8_t { kConsumer, kEager, kFunction, kPipeline };

  struct Region {
    absl::int128 start_ps;
    Kind kind;
    Link link;
    uint32_t parent = kNoIndex;
    Cause cause;
  };
  struct Producer {
    Link link;
    absl::int128 time_ps;
    uint32_t thread;
  };

  void Add(Kind kind, const ThreadRange& range, Link link = {});

  std::vector<Region> regions_;
  std::vector<Nesting> threads_;
  std::vector<Producer> producers_;  // By link, then time.
};

}  // namespace stepscope::xspace

#endif  // STEPSCOPE_CORE_IMPORT_XSPACE_CAUSES_H_
