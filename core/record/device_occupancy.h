// Works out, for each host and accelerator of a step, when it was busy and
// with what, and from that the step's idle time and breakdown.
#ifndef STEPSCOPE_CORE_RECORD_DEVICE_OCCUPANCY_H_
#define STEPSCOPE_CORE_RECORD_DEVICE_OCCUPANCY_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/step/step.h"

namespace stepscope {

class DeviceOccupancy {
 public:
  // Each lane is on one of some clocks, whose events lie from 0 to its span.
  DeviceOccupancy(std::span<const Lane> lanes,
                  std::span<const uint32_t> lane_clocks,
                  std::span<const int64_t> clock_spans_ps);

  // Call in order of `start_ps`.
  [[gnu::always_inline]] void Add(uint32_t lane, OpKind kind, int64_t start_ps,
                                  int64_t end_ps) {
    Device& device = devices_[lanes_[lane].device];
    device.Occupy(start_ps, end_ps);
    Claim(device, kind, start_ps, end_ps);
    // An accelerator waits for what its executor receives.
    if (kind == OpKind::kCommunication &&
        lanes_[lane].launches_on != kNoIndex) {
      Claim(devices_[lanes_[lane].launches_on], kind, start_ps, end_ps);
    }
  }

  // In the same order. On a host, it accounts for its accelerators' idle time.
  void AddWaitForPeers(uint32_t lane, int64_t start_ps, int64_t end_ps);
  // Likewise. An accelerator may have been busy then.
  void AddUnrecorded(uint32_t lane, int64_t start_ps, int64_t end_ps);
  // Likewise. See Step::interpreted.
  void AddInterpreted(uint32_t lane, int64_t start_ps, int64_t end_ps) {
    devices_[lanes_[lane].device].Occupy(start_ps, end_ps);
  }

  // Sets the figures of time. Without markers, nothing tells whether the time
  // before the accelerators' first event and after their last is the step's.
  void Finish(bool is_marked, StepFigures& figures) const;

 private:
  // The length of a union of intervals that come in order of start.
  struct Coverage {
    void Add(int64_t start_ps, int64_t stop_ps) {
      const int64_t from_ps = std::max(start_ps, end_ps);
      end_ps = std::max(from_ps, stop_ps);
      total_ps += end_ps - from_ps;
    }
    int64_t end_ps = 0;
    int64_t total_ps = 0;
  };

  struct Stretch {
    int64_t start_ps = 0;
    int64_t end_ps = 0;
  };

  // Such a union itself.
  class Pieces {
   public:
    void Add(int64_t start_ps, int64_t end_ps);
    int64_t LengthPs(Stretch within) const;
    // The part of that which `other` does not cover.
    int64_t LengthOutsidePs(const Pieces& other, Stretch within) const;

   private:
    struct Piece {
      int64_t start_ps;
      int64_t end_ps;
      int64_t earlier_ps;  // The length of the pieces before it.
    };
    int64_t LengthBeforePs(int64_t time_ps) const;

    std::vector<Piece> pieces_;
  };

  struct Device {
    [[gnu::always_inline]] void Occupy(int64_t start_ps, int64_t end_ps) {
      first_ps = std::min(first_ps, start_ps);
      busy.Add(start_ps, end_ps);
    }
    bool has_events() const { return first_ps != INT64_MAX; }

    Side side = Side::kHost;
    uint32_t clock = 0;
    int64_t span_ps = 0;
    uint32_t host = kNoIndex;  // Of an accelerator.
    int64_t first_ps = INT64_MAX;
    Coverage busy;  // With what is unrecorded.
    // Element i covers the kinds up to i.
    std::array<Coverage, kOpKinds> claimed;
    Coverage communication;
    // A host's waits for input and for peers. Of an accelerator, all that it
    // claims, and what is unrecorded.
    Pieces pieces;
    Pieces waits_for_input;  // Of a host.
  };

  struct LaneDevices {
    uint32_t device = 0;
    uint32_t launches_on = kNoIndex;
  };

  [[gnu::always_inline]] static void Claim(Device& device, OpKind kind,
                                           int64_t start_ps, int64_t end_ps) {
    for (int i = 0; i < kOpKinds; ++i) {
      if (i >= static_cast<int>(kind)) device.claimed[i].Add(start_ps, end_ps);
    }
    if (kind == OpKind::kCommunication)
      device.communication.Add(start_ps, end_ps);
    if (device.side == Side::kDevice || kind == OpKind::kInput) {
      device.pieces.Add(start_ps, end_ps);
      if (device.side == Side::kHost)
        device.waits_for_input.Add(start_ps, end_ps);
    }
  }

  // By clock: from the first event of any accelerator to the last.
  std::vector<Stretch> AcceleratorStretches() const;

  std::vector<Device> devices_;
  std::vector<LaneDevices> lanes_;
  int64_t step_ps_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_DEVICE_OCCUPANCY_H_
