#ifndef STEPSCOPE_CORE_IMPORT_KINETO_EVENT_READER_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_EVENT_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/cost/torch_cost.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/value.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/frames.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"

namespace stepscope::kineto {

// Keeps what counts of one process's events.
class EventReader {
 public:
  explicit EventReader(size_t max_frames) : frames_(max_frames) {}

  void AddSpan(const json::ChromeEvent& event, Category category);
  void AddMemory(const json::ChromeEvent& event);
  Events Finish() &&;

  uint64_t kept() const {
    return events_.host.size() + events_.device.size() + events_.memory.size() +
           events_.overhead.size();
  }
  // More than markers and ranges, which a user may add under any pid.
  bool has_ops() const { return has_ops_ || !events_.device.empty(); }
  bool has_ranges() const { return kept() > events_.trace.markers.size(); }
  bool has_markers() const { return !events_.trace.markers.empty(); }
  bool lacks_kernels() const { return has_launches_ && events_.device.empty(); }
  // The lowest id of a device with events.
  std::optional<int64_t> first_device() const;

 private:
  using TextPair = std::pair<std::string_view, std::string_view>;

  // What all events of one category and name share.
  struct Named {
    uint32_t op = 0;
    const TorchRule* rule = nullptr;
    bool communicates = false;
  };
  struct DeviceId {
    uint32_t lane = 0;
    int64_t id = 0;
  };

  // The same text, for as long as this reader lives.
  std::string_view Keep(std::string_view text) {
    return keys_[keys_.Intern(text)];
  }
  Trace& trace() { return events_.trace; }
  void AddHost(const json::ChromeEvent& event, Category category,
               absl::int128 start_ps, int64_t duration_ps);
  void AddDevice(const json::ChromeEvent& event, Category category,
                 absl::int128 start_ps, int64_t duration_ps);
  // Its index in Events::collectives, or kNoIndex.
  uint32_t AddCollective(const json::ChromeEvent& event);
  Named NamedOf(Category category, const json::ChromeEvent& event);
  TraceOp MakeOp(Category category, std::string_view name);
  // `shapes` are those of `args`. Fills arguments_.
  void ReadArguments(json::Value shapes, json::Value args);
  StringId ShapesOf(json::Value shapes);
  StringId LaneName(std::string_view word, std::string_view id);
  uint32_t HostLane(const json::ChromeEvent& event);
  uint32_t DeviceLane(const json::ChromeEvent& event);

  Events events_;
  FrameReader frames_;
  StringTable keys_;
  absl::flat_hash_map<std::pair<Category, std::string_view>, Named> named_;
  absl::flat_hash_map<TextPair, uint32_t> host_lanes_;
  absl::flat_hash_map<TextPair, uint32_t> device_lanes_;
  absl::flat_hash_map<std::pair<int64_t, int64_t>, StringId> allocators_;
  // Device lanes get their names last, when the kind of accelerator is known.
  std::vector<DeviceId> device_ids_;
  std::string_view accelerator_;
  std::vector<TorchArgument> arguments_;
  std::string shapes_text_;  // Its memory is reused.
  bool has_ops_ = false;
  bool has_launches_ = false;
};

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_EVENT_READER_H_
