// The vocabulary that steps, statistics and views share. Enum numbers are
// stored: never change one.
#ifndef STEPSCOPE_CORE_MODEL_OP_H_
#define STEPSCOPE_CORE_MODEL_OP_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace stepscope {

// Durations are picoseconds everywhere in the core.
inline constexpr int64_t kPsPerNs = 1000;
inline constexpr int64_t kPsPerUs = 1000 * kPsPerNs;
inline constexpr int64_t kPsPerHour = kPsPerUs * 1'000'000 * 3600;
inline constexpr int64_t kPsPerDay = 24 * kPsPerHour;

enum class Side : uint8_t { kHost = 0, kDevice = 1 };

// In the order in which kinds claim an instant of a step's breakdown.
enum class OpKind : uint8_t {
  kCompute = 0,
  kCommunication = 1,
  kCopy = 2,
  kInput = 3,
};
inline constexpr int kOpKinds = 4;

// Which views count a thing. StatSummarizer names, keeps and skips records by
// rules of its own, so where it differs from the op tables an importer gives
// the record twice, once for each.
enum class ShownIn : uint8_t {
  kTablesAndReport = 0,
  kTables = 1,
  kReport = 2,      // An empty type shows as `<>`. Durations may be negative.
  kKernels = 3,     // One kernel of an execution that the tables count whole.
  kAllocators = 4,  // No event: names an allocator, with its task as device.
  kTimeline = 5,    // A memset of an execution that the tables count whole.
};

constexpr bool InTables(ShownIn views) { return views <= ShownIn::kTables; }
constexpr bool InReport(ShownIn views) {
  return views == ShownIn::kTablesAndReport || views == ShownIn::kReport;
}

// How a kernel was launched, as far as the profile says.
struct KernelLaunch {
  auto Fields() const {
    return std::tie(grid, block, registers_per_thread, static_shared_bytes,
                    dynamic_shared_bytes);
  }

  std::optional<std::array<uint32_t, 3>> grid;
  std::optional<std::array<uint32_t, 3>> block;
  std::optional<uint32_t> registers_per_thread;
  std::optional<uint32_t> static_shared_bytes;
  std::optional<uint32_t> dynamic_shared_bytes;

  friend auto operator<=>(const KernelLaunch&, const KernelLaunch&) = default;
};

// The finest thing that statistics are kept for. A table's row is all the ops
// that agree in what it groups by. `Text` is a string, or the id of one.
template <typename Text>
struct BasicOp {
  std::array<std::reference_wrapper<const Text>, 5> Names() const {
    return {device, name, type, source_device, kernel};
  }
  // All that tells ops apart.
  auto Identity() const {
    return std::tie(shown_in, side, kind, is_eager, device, name, type,
                    source_device, kernel, launch);
  }
  // The same op, with `convert(text)` in place of each text.
  auto WithTexts(const auto& convert) const {
    return BasicOp<decltype(convert(name))>{
        shown_in,        side,          kind,           is_eager,
        convert(device), convert(name), convert(type),  convert(source_device),
        convert(kernel), launch,        convert(inputs)};
  }

  ShownIn shown_in = ShownIn::kTablesAndReport;
  Side side = Side::kHost;
  OpKind kind = OpKind::kCompute;
  bool is_eager = false;
  Text device{};
  Text name{};
  Text type{};  // Empty when the profile does not say.

  Text source_device{};  // Of a transfer.
  Text kernel{};         // Of a kernel; may be empty.
  KernelLaunch launch;   // Of a kernel.

  Text inputs{};  // As the op first listed them: "x, y:1, ^z".
};

// Its strings are valid UTF-8 without NULs.
using Op = BasicOp<std::string>;

// Where the output at `port` is among the outputs kept for an op of `type`. A
// Switch has one output at a time, at either port; that is no change of shape.
inline int OutputIndex(std::string_view type, int port) {
  return type.find("Switch") != std::string_view::npos && port > 0 ? 0 : port;
}

// A tensor's element type and dimensions.
struct Shape {
  auto Fields() const { return std::tie(dtype, unknown_rank, dims); }

  int32_t dtype = 0;  // TensorFlow's DataType number; 0 when unknown.
  bool unknown_rank = false;
  std::vector<int64_t> dims;  // -1 when unknown.

  friend bool operator==(const Shape&, const Shape&) = default;
};

// What one execution took from allocators. Sums over allocators, never
// negative.
struct MemoryUse {
  auto Fields() const {
    return std::tie(allocated_bytes, peak_bytes, temporary_bytes,
                    persistent_bytes);
  }

  int64_t allocated_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t temporary_bytes = 0;
  int64_t persistent_bytes = 0;

  friend bool operator==(const MemoryUse&, const MemoryUse&) = default;
};

// As v1::Precision, which describes them.
enum class Precision : uint8_t {
  kUnknown = 0,
  kFp64 = 1,
  kFp32 = 2,
  kTf32 = 3,
  k16Bit = 4,
  k8Bit = 5,
};
inline constexpr int kPrecisions = 6;

// The arithmetic and memory traffic of one execution.
struct Cost {
  auto Fields() const { return std::tie(flops, bytes_accessed, precision); }

  uint64_t flops = 0;
  uint64_t bytes_accessed = 0;
  Precision precision = Precision::kUnknown;

  friend bool operator==(const Cost&, const Cost&) = default;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_OP_H_
