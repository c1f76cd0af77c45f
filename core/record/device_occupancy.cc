// In the breakdown, each instant goes to the first that applies of compute,
// communication, copy, unknown, input and idle. A wait in a host's collective
// comes after input. An accelerator with nothing to run counts its host's input
// ops as input, and what its executor receives as communication.
#include "core/record/device_occupancy.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/step/step.h"

namespace stepscope {

void DeviceOccupancy::Pieces::Add(int64_t start_ps, int64_t end_ps) {
  if (!pieces_.empty() && start_ps <= pieces_.back().end_ps) {
    pieces_.back().end_ps = std::max(pieces_.back().end_ps, end_ps);
  } else {
    pieces_.push_back({start_ps, end_ps, LengthBeforePs(INT64_MAX)});
  }
}

int64_t DeviceOccupancy::Pieces::LengthPs(Stretch within) const {
  if (within.end_ps <= within.start_ps) return 0;
  return LengthBeforePs(within.end_ps) - LengthBeforePs(within.start_ps);
}

int64_t DeviceOccupancy::Pieces::LengthBeforePs(int64_t time_ps) const {
  const auto after =
      std::ranges::upper_bound(pieces_, time_ps, {}, &Piece::start_ps);
  if (after == pieces_.begin()) return 0;
  const Piece& piece = *std::prev(after);
  return piece.earlier_ps + std::min(time_ps, piece.end_ps) - piece.start_ps;
}

int64_t DeviceOccupancy::Pieces::LengthOutsidePs(const Pieces& other,
                                                 Stretch within) const {
  if (pieces_.empty()) return 0;
  int64_t length_ps = LengthPs(within);
  for (const Piece& piece : other.pieces_) {
    length_ps -= LengthPs({std::max(piece.start_ps, within.start_ps),
                           std::min(piece.end_ps, within.end_ps)});
  }
  return length_ps;
}

DeviceOccupancy::DeviceOccupancy(std::span<const Lane> lanes,
                                 std::span<const uint32_t> lane_clocks,
                                 std::span<const int64_t> clock_spans_ps)
    : lanes_(lanes.size()), step_ps_(std::ranges::max(clock_spans_ps)) {
  absl::flat_hash_map<std::tuple<Side, TextId, uint32_t>, uint32_t> ids;
  std::vector<uint32_t> first_hosts(clock_spans_ps.size(), kNoIndex);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const Lane& lane = lanes[i];
    const uint32_t clock = lane_clocks[i];
    const bool is_host = lane.side == Side::kHost;
    const auto [id, added] = ids.try_emplace(
        {lane.side, is_host ? lane.task : lane.device, clock}, devices_.size());
    if (added) {
      devices_.push_back({.side = lane.side,
                          .clock = clock,
                          .span_ps = clock_spans_ps[clock]});
    }
    lanes_[i].device = id->second;
    if (is_host && first_hosts[clock] == kNoIndex)
      first_hosts[clock] = id->second;
  }
  for (size_t i = 0; i < lanes.size(); ++i) {
    const Lane& lane = lanes[i];
    const uint32_t clock = lane_clocks[i];
    if (lane.side == Side::kHost) {
      const auto id = ids.find(std::tuple(Side::kDevice, lane.device, clock));
      if (id != ids.end()) lanes_[i].launches_on = id->second;
    } else {
      const auto id = ids.find(std::tuple(Side::kHost, lane.task, clock));
      devices_[lanes_[i].device].host =
          id != ids.end() ? id->second : first_hosts[clock];
    }
  }
}

void DeviceOccupancy::AddWaitForPeers(uint32_t lane, int64_t start_ps,
                                      int64_t end_ps) {
  Device& host = devices_[lanes_[lane].device];
  if (host.side == Side::kHost) host.pieces.Add(start_ps, end_ps);
}

void DeviceOccupancy::AddUnrecorded(uint32_t lane, int64_t start_ps,
                                    int64_t end_ps) {
  Device& accelerator = devices_[lanes_[lane].device];
  accelerator.Occupy(start_ps, end_ps);
  accelerator.pieces.Add(start_ps, end_ps);
}

std::vector<DeviceOccupancy::Stretch> DeviceOccupancy::AcceleratorStretches()
    const {
  std::vector<Stretch> stretches;
  for (const Device& device : devices_) {
    if (device.side != Side::kDevice || !device.has_events()) continue;
    if (device.clock >= stretches.size())
      stretches.resize(device.clock + 1, {INT64_MAX, 0});
    auto& [start_ps, end_ps] = stretches[device.clock];
    start_ps = std::min(start_ps, device.first_ps);
    end_ps = std::max(end_ps, device.busy.end_ps);
  }
  return stretches;
}

void DeviceOccupancy::Finish(bool is_marked, StepFigures& figures) const {
  constexpr Stretch kAlways = {INT64_MIN, INT64_MAX};
  const std::vector<Stretch> stretches =
      is_marked ? std::vector<Stretch>() : AcceleratorStretches();
  // When the device can be called idle.
  const auto watched = [&](const Device& device) {
    return device.side == Side::kDevice && !is_marked
               ? stretches[device.clock]
               : Stretch{0, device.span_ps};
  };
  figures.duration_ps = step_ps_;
  figures.summed_waiting_ps = 0;
  for (const Device& device : devices_) {
    if (!device.has_events()) continue;
    const auto side = static_cast<size_t>(device.side);
    const auto [start_ps, end_ps] = watched(device);
    ++figures.devices[side];
    figures.summed_idle_ps[side] += end_ps - start_ps - device.busy.total_ps;
  }

  const auto [hosts, accelerators] = figures.devices;
  const Side side = accelerators > 0 ? Side::kDevice : Side::kHost;
  const uint32_t count = accelerators > 0 ? accelerators : hosts;
  if (count == 0) return;
  const Device no_host;
  std::array<Int128, kOpKinds> busy_ps{};
  Int128 unknown_ps = 0;
  Int128 unexplained_ps = 0;
  Int128 overlap_ps = 0;
  for (const Device& device : devices_) {
    if (!device.has_events() || device.side != side) continue;
    int64_t claimed_ps = 0;
    for (int i = 0; i < kOpKinds; ++i) {
      const int64_t up_to_ps = device.claimed[i].total_ps;
      busy_ps[i] += up_to_ps - std::exchange(claimed_ps, up_to_ps);
    }
    const int64_t exposed_ps =
        device.claimed[1].total_ps - device.claimed[0].total_ps;
    overlap_ps += device.communication.total_ps - exposed_ps;
    if (side == Side::kHost) continue;

    const Device& host =
        device.host == kNoIndex ? no_host : devices_[device.host];
    const Pieces& own = device.pieces;
    const int64_t waits_ps = host.pieces.LengthOutsidePs(own, kAlways);
    const int64_t input_ps = host.waits_for_input.LengthOutsidePs(own, kAlways);
    busy_ps[static_cast<size_t>(OpKind::kCommunication)] += waits_ps - input_ps;
    busy_ps[static_cast<size_t>(OpKind::kInput)] += input_ps;
    const Stretch stretch = watched(device);
    const int64_t watched_waits_ps = host.pieces.LengthOutsidePs(own, stretch);
    figures.summed_idle_ps[static_cast<size_t>(side)] -=
        watched_waits_ps - host.waits_for_input.LengthOutsidePs(own, stretch);
    const int64_t idle_ps = stretch.end_ps - stretch.start_ps -
                            own.LengthPs(stretch) - watched_waits_ps;
    unknown_ps += device.span_ps - claimed_ps - waits_ps - idle_ps;
    unexplained_ps += idle_ps;
  }
  figures.summed_waiting_ps = static_cast<int64_t>(std::clamp<Int128>(
      figures.summed_idle_ps[static_cast<size_t>(Side::kDevice)] -
          unexplained_ps,
      0, INT64_MAX));
  for (int i = 0; i < kOpKinds; ++i)
    figures.busy_ps[i] = static_cast<int64_t>(busy_ps[i] / count);
  figures.unknown_ps = static_cast<int64_t>(unknown_ps / count);
  figures.overlap_ps = static_cast<int64_t>(overlap_ps / count);
}

}  // namespace stepscope
