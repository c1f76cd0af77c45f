#include "core/record/device_occupancy.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/hash.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/step_record.h"

namespace stepscope {
namespace {

// Any number of lanes may view one long name, which is read only once.
class NameHashes {
 public:
  uint64_t operator()(std::string_view name) {
    constexpr size_t kShortBytes = 256;
    if (name.size() <= kShortBytes) return HashBytes(name);
    const auto [hash, added] = long_.try_emplace({name.data(), name.size()});
    if (added) hash->second = HashBytes(name);
    return hash->second;
  }

 private:
  absl::flat_hash_map<std::pair<const void*, size_t>, uint64_t> long_;
};

}  // namespace

void DeviceOccupancy::Pieces::Add(int64_t start_ps, int64_t end_ps) {
  if (!pieces_.empty() && start_ps <= pieces_.back().end_ps) {
    pieces_.back().end_ps = std::max(pieces_.back().end_ps, end_ps);
  } else {
    pieces_.push_back({start_ps, end_ps, total_ps()});
  }
}

int64_t DeviceOccupancy::Pieces::total_ps() const {
  return LengthBeforePs(INT64_MAX);
}

int64_t DeviceOccupancy::Pieces::LengthBeforePs(int64_t time_ps) const {
  const auto after =
      std::ranges::upper_bound(pieces_, time_ps, {}, &Piece::start_ps);
  if (after == pieces_.begin()) return 0;
  const Piece& piece = *std::prev(after);
  return piece.earlier_ps + std::min(time_ps, piece.end_ps) - piece.start_ps;
}

int64_t DeviceOccupancy::Pieces::OverlapPs(const Pieces& other) const {
  int64_t overlap_ps = 0;
  for (const Piece& piece : other.pieces_) {
    overlap_ps += LengthBeforePs(piece.end_ps) - LengthBeforePs(piece.start_ps);
  }
  return overlap_ps;
}

DeviceOccupancy::DeviceOccupancy(std::span<const Lane> lanes,
                                 std::span<const uint32_t> lane_clocks,
                                 std::span<const int64_t> clock_spans_ps)
    : lanes_(lanes.size()), step_ps_(std::ranges::max(clock_spans_ps)) {
  NameHashes hash;
  absl::flat_hash_map<std::tuple<Side, uint64_t, uint32_t>, uint32_t> ids;
  std::vector<uint32_t> first_hosts(clock_spans_ps.size(), kNoIndex);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const Lane& lane = lanes[i];
    const uint32_t clock = lane_clocks[i];
    const bool is_host = lane.side == Side::kHost;
    const auto [id, added] = ids.try_emplace(
        {lane.side, hash(is_host ? lane.task : lane.device), clock},
        devices_.size());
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
      const auto id =
          ids.find(std::tuple(Side::kDevice, hash(lane.device), clock));
      if (id != ids.end()) lanes_[i].launches_on = id->second;
    } else {
      const auto id = ids.find(std::tuple(Side::kHost, hash(lane.task), clock));
      devices_[lanes_[i].device].host =
          id != ids.end() ? id->second : first_hosts[clock];
    }
  }
}

void DeviceOccupancy::NarrowAcceleratorSpans(
    std::span<const int64_t> clock_spans_ps) {
  for (Device& device : devices_) {
    if (device.side == Side::kDevice)
      device.span_ps = clock_spans_ps[device.clock];
  }
}

void DeviceOccupancy::Finish(StepFigures& figures) const {
  figures.duration_ps = step_ps_;
  for (const Device& device : devices_) {
    if (!device.has_events) continue;
    const auto side = static_cast<size_t>(device.side);
    ++figures.devices[side];
    figures.summed_idle_ps[side] += device.span_ps - device.busy.total_ps;
  }

  const auto [hosts, accelerators] = figures.devices;
  const Side side = accelerators > 0 ? Side::kDevice : Side::kHost;
  const uint32_t count = accelerators > 0 ? accelerators : hosts;
  if (count == 0) return;
  std::array<Int128, kOpKinds> claimed_ps{};
  Int128 overlap_ps = 0;
  for (const Device& device : devices_) {
    if (!device.has_events || device.side != side) continue;
    for (int i = 0; i < kOpKinds; ++i)
      claimed_ps[i] += device.claimed[i].total_ps;
    if (device.host != kNoIndex) {
      const Pieces& input = devices_[device.host].pieces;
      claimed_ps.back() += input.total_ps() - input.OverlapPs(device.pieces);
    }
    const int64_t exposed_ps =
        device.claimed[1].total_ps - device.claimed[0].total_ps;
    overlap_ps += device.communication.total_ps - exposed_ps;
  }
  for (int i = 0; i < kOpKinds; ++i) {
    figures.busy_ps[i] = static_cast<int64_t>(
        (claimed_ps[i] - (i > 0 ? claimed_ps[i - 1] : 0)) / count);
  }
  figures.overlap_ps = static_cast<int64_t>(overlap_ps / count);
}

}  // namespace stepscope
