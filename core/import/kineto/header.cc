#include "core/import/kineto/header.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/import/json/value.h"
#include "core/import/kineto/process_groups.h"
#include "core/import/trace/trace.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope::kineto {
namespace {

bool ContainsAnyIgnoreCase(std::string_view text,
                           std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [text](std::string_view word) {
    return absl::StrContainsIgnoreCase(text, word);
  });
}

// Empty when unknown. Makers whose runtime imitates CUDA's report a compute
// capability too, on scales of their own, so having one does not tell.
std::string_view VendorOf(std::string_view model, int64_t major,
                          int64_t warp_size) {
  if (ContainsAnyIgnoreCase(model, {"Intel"})) return "Intel";
  if (ContainsAnyIgnoreCase(model, {"AMD", "Instinct", "Radeon"})) return "AMD";
  if (ContainsAnyIgnoreCase(model, {"NVIDIA", "Tesla", "GeForce", "Quadro",
                                    "TITAN", "GRID", "Orin", "Xavier"})) {
    return "NVIDIA";
  }
  // ROCm may give no name, or a code name.
  if (warp_size == 64) return major == 9 || model.empty() ? "AMD" : "";
  // Some of NVIDIA's drivers give a bare one, such as A100-SXM4-40GB.
  const bool bare = model.size() < 2 || model == "Graphics Device" ||
                    absl::ascii_isdigit(model[1]);
  return major > 0 && bare ? "NVIDIA" : "";
}

v1::DeviceProperties ReadDevice(json::Value properties) {
  const auto number = [properties](std::string_view key) {
    return std::max<int64_t>(properties[key].Integer().value_or(0), 0);
  };
  std::string model(properties["name"].text().substr(0, 256));
  // A proto's strings must be valid UTF-8.
  std::ranges::replace_if(
      model, [](char c) { return !absl::ascii_isprint(c); }, '?');

  v1::DeviceProperties device;
  device.set_type("GPU");
  device.set_model(model);
  const int64_t major = number("computeMajor");
  device.set_vendor(VendorOf(model, major, number("warpSize")));
  if ((device.vendor() == "NVIDIA" || device.vendor() == "AMD") && major > 0) {
    (*device.mutable_environment())["architecture"] =
        absl::StrCat(major, ".", number("computeMinor"));
  }
  device.set_num_cores(number("numSms"));
  device.set_num_registers(number("regsPerMultiprocessor"));
  device.set_shared_memory_size_per_multiprocessor(
      number("sharedMemPerMultiprocessor"));
  device.set_memory_size(number("totalGlobalMem"));
  return device;
}

}  // namespace

void Header::Add(json::Value member) {
  if (member.key() == "distributedInfo") {
    origin_.rank = member["rank"].Uint32();
    origin_.peer_group = PeerGroupOf(member);
    origin_.only_group_size = OnlyGroupSize(member);
  } else if (member.key() == "host_name") {
    origin_.host = member.text();
  } else if (member.key() == "deviceProperties") {
    for (const json::Value device : member) {
      if (const std::optional<int64_t> id = device["id"].Integer())
        devices_[*id] = ReadDevice(device);
    }
  }
}

TraceOrigin Header::Origin(int64_t device_id) const {
  TraceOrigin origin = origin_;
  if (devices_.empty()) return origin;
  if (const auto found = devices_.find(device_id); found != devices_.end()) {
    origin.device = found->second.SerializeAsString();
    return origin;
  }
  // ROCm's events count the host's CPUs and hidden GPUs among the devices, and
  // its properties do not. Which one ran does not matter if all are alike.
  const v1::DeviceProperties& first = devices_.begin()->second;
  if (std::ranges::all_of(devices_, [&first](const auto& device) {
        return device.second.model() == first.model() &&
               device.second.num_cores() == first.num_cores();
      })) {
    origin.device = first.SerializeAsString();
  }
  return origin;
}

}  // namespace stepscope::kineto
