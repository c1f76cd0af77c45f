// Compares the decoder with protobuf's own parser.
#include "core/import/stepstats/decoder.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/node.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "core/step/site_table.h"
#include "core/testing/testdata.h"
#include "google/protobuf/descriptor.h"
#include "gtest/gtest.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope::stepstats {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// Writes random valid messages. Orderly ones are as protobuf's writers make
// them; in the others, a share of the messages take every liberty allowed.
class MessageMaker {
 public:
  explicit MessageMaker(uint64_t seed, int wild_percent)
      : random_(seed), wild_percent_(wild_percent) {}

  std::string Message(const Descriptor& type) {
    const bool wild = Below(100) < wild_percent_;
    std::vector<std::pair<int, std::string>> fields;
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      const int count = Below(wild || field.is_repeated() ? 4 : 2);
      for (int j = 0; j < count; ++j) {
        fields.emplace_back(field.number(), Field(field, wild));
      }
      if (wild && Below(4) == 0) {
        fields.emplace_back(
            0, Unknown(Below(2) ? field.number() : 18 + Below(1 << 20)));
      }
    }
    std::ranges::sort(fields);
    if (wild) std::ranges::shuffle(fields, random_);
    std::string bytes;
    for (const auto& field : fields) bytes += field.second;
    return bytes;
  }

  int Below(int bound) { return static_cast<int>(random_() % bound); }

 private:
  // Pads to no more than `max_padded_size` bytes.
  std::string Varint(uint64_t value, size_t max_padded_size = 0) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
    while (bytes.size() < max_padded_size && Below(3) == 0) {
      bytes.back() |= '\x80';
      bytes += '\0';
    }
    return bytes;
  }

  std::string Field(const FieldDescriptor& field, bool wild) {
    const size_t padded = wild ? 5 : 0;
    std::string value;
    if (field.message_type() != nullptr) {
      value = Message(*field.message_type());
    } else if (field.type() == FieldDescriptor::TYPE_STRING) {
      value.assign(Below(8) == 0 ? 130 : Below(3), "ab"[Below(2)]);
    } else if (field.is_repeated() && Below(2) == 0) {
      value = Varint(random_());  // A packed list.
    } else {
      const uint64_t number = Below(8) == 0 ? 0 : random_() >> Below(64);
      return Varint(field.number() << 3, padded) +
             Varint(Below(6) == 0 ? ~number : number, 2 * padded);
    }
    return Varint(field.number() << 3 | 2, padded) +
           Varint(value.size(), padded) + value;
  }

  // Of a wire type that no field of StepStats has.
  std::string Unknown(uint64_t number) {
    switch (Below(3)) {
      case 0:
        return Varint(number << 3 | 1) + "fixed 64";
      case 1:
        return Varint(number << 3 | 5) + "four";
      default:
        return Varint(number << 3 | 3) + "\x08\x01\x12\x01z" + Unknown(2) +
               Varint(number << 3 | 4);
    }
  }

  std::mt19937_64 random_;
  int wild_percent_;
};

int64_t Clamped(absl::int128 bytes) {
  return static_cast<int64_t>(
      std::clamp<absl::int128>(bytes, 0, std::numeric_limits<int64_t>::max()));
}

template <typename... Values>
std::string Line(const Values&... values) {
  return absl::StrCat(absl::StrCat(values, "|")..., "\n");
}

std::string Describe(const v1::NodeExecStats& node, uint64_t& bad_outputs) {
  const bool nanos =
      node.all_start_micros() == 0 && node.all_start_nanos() != 0;
  const absl::int128 unit = nanos ? kPsPerNs : kPsPerUs;
  absl::int128 total = 0;
  absl::int128 peak = 0;
  for (const v1::AllocatorMemoryUsed& used : node.memory()) {
    total += used.total_bytes();
    peak += used.peak_bytes();
  }
  const v1::MemoryStats& stats = node.memory_stats();
  std::string text = Line(
      node.node_name(), node.timeline_label(), node.thread_id(),
      unit * (nanos ? node.all_start_nanos() : node.all_start_micros()),
      unit * (nanos ? node.all_end_rel_nanos() : node.all_end_rel_micros()),
      node.all_end_rel_micros(), Clamped(total), Clamped(peak),
      Clamped(absl::int128{stats.temp_memory_size()} +
              stats.device_temp_memory_size()),
      Clamped(absl::int128{stats.persistent_memory_size()} +
              stats.device_persistent_memory_size()));
  for (const v1::NodeOutput& output : node.output()) {
    const v1::TensorDescription& tensor = output.tensor_description();
    const auto& allocation = tensor.allocation_description();
    if (&output == &node.output(0)) text += Line(allocation.requested_bytes());
    if (allocation.allocated_bytes() < 0) ++bad_outputs;
    std::vector<int64_t> dims;
    for (const auto& dim : tensor.shape().dim()) dims.push_back(dim.size());
    text += Line(output.slot(), int{tensor.dtype()}, absl::StrJoin(dims, "x"),
                 int{tensor.shape().unknown_rank()},
                 Clamped(allocation.allocated_bytes()));
  }
  return text;
}

std::string Describe(const Node& record) {
  std::string text =
      Line(record.name, record.label, record.thread_id, record.start_ps,
           record.duration_ps, record.all_end_rel_micros,
           record.memory.allocated_bytes, record.memory.peak_bytes,
           record.memory.temporary_bytes, record.memory.persistent_bytes);
  if (!record.outputs.empty()) text += Line(record.requested_bytes);
  for (size_t i = 0; i < record.outputs.size(); ++i) {
    const auto& [slot, shape] = record.outputs[i];
    text += Line(slot, shape.dtype, absl::StrJoin(shape.dims, "x"),
                 int{shape.unknown_rank}, record.allocated_bytes[i]);
  }
  return text;
}

// By task and allocator.
using Peaks = std::map<std::pair<std::string, std::string>, int64_t>;

Peaks NaivePeaks(const v1::StepStats& message) {
  Peaks peaks;
  std::map<Peaks::key_type, std::multimap<int64_t, int64_t>> changes;
  for (const v1::DeviceStepStats& device : message.dev_stats()) {
    const std::string task =
        device.device().starts_with("/job:")
            ? device.device().substr(0, device.device().find("/device:"))
            : "";
    for (const v1::NodeExecStats& node : device.node_stats()) {
      for (const v1::AllocatorMemoryUsed& used : node.memory()) {
        const Peaks::key_type key = {
            CleanUpName(task, SIZE_MAX).text,
            CleanUpName(used.allocator_name(), SIZE_MAX).text};
        peaks[key] = std::max(
            {peaks[key], used.peak_bytes(), used.allocator_bytes_in_use()});
        for (const v1::AllocationRecord& change : used.allocation_records()) {
          changes[key].emplace(change.alloc_micros(), change.alloc_bytes());
        }
      }
    }
  }
  for (const auto& [key, by_time] : changes) {
    absl::int128 held = 0;
    for (const auto& [micros, bytes] : by_time) {
      peaks[key] = std::max(peaks[key], Clamped(held += bytes));
    }
  }
  return peaks;
}

// Everything that is taken from a StepStats.
struct Contents {
  absl::Status status;
  std::string records;
  uint64_t bad_outputs = 0;
  Peaks peaks;
};

Contents Expected(const v1::StepStats& message) {
  Contents contents = {.peaks = NaivePeaks(message)};
  for (const v1::DeviceStepStats& device : message.dev_stats()) {
    for (const v1::NodeExecStats& node : device.node_stats()) {
      contents.records +=
          Line(device.device()) + Describe(node, contents.bad_outputs);
    }
  }
  return contents;
}

Contents Decode(std::string_view bytes) {
  Decoder decoder({});
  SiteTable sites;
  Contents contents = {.status = decoder.ListLanes({&bytes, 1})};
  for (const EncodedLane& lane : decoder.lanes()) {
    if (!contents.status.ok()) break;
    decoder.allocators().SetTask(sites.InternName(lane.name.task));
    contents.status = decoder.ForEachNode(
        lane, [&](std::string_view part, std::string_view bytes) {
          Node node;
          const absl::Status status =
              decoder.Decode(part, bytes, decoder.allocators(), node);
          contents.records += Line(lane.name.text) + Describe(node);
          contents.bad_outputs += node.negative_sizes;
          return status;
        });
  }
  if (!contents.status.ok()) return contents;
  for (const auto [site, peak_bytes] : decoder.allocators().Peaks(sites)) {
    const Op allocator = sites.sites().SpellOut(sites.op_of(site));
    contents.peaks[{allocator.device, allocator.name}] = peak_bytes;
  }
  return contents;
}

void ExpectAgreement(std::string_view bytes) {
  v1::StepStats message;
  ASSERT_TRUE(message.ParseFromString(bytes));
  const Contents expected = Expected(message);
  const Contents actual = Decode(bytes);
  ASSERT_EQ(actual.status, absl::OkStatus());
  ASSERT_EQ(actual.records, expected.records);
  ASSERT_EQ(actual.bad_outputs, expected.bad_outputs);
  ASSERT_EQ(actual.peaks, expected.peaks);
}

TEST(DecoderTest, AgreesWithProtobufOnRandomMessages) {
  for (const int wild_percent : {0, 5, 100}) {
    for (uint64_t seed = 0; seed < 400; ++seed) {
      MessageMaker maker(seed, wild_percent);
      ASSERT_NO_FATAL_FAILURE(
          ExpectAgreement(maker.Message(*v1::StepStats::descriptor())))
          << "seed " << seed << ", " << wild_percent << "% wild";
    }
  }
}

TEST(DecoderTest, AgreesWithProtobufOnRecordedSteps) {
  for (const char* name : kRecordedCases) {
    const std::string bytes = ReadRecordedSteps(name).back();
    RunMetadataParts parts;
    ASSERT_EQ(SplitRunMetadata(bytes, parts), absl::OkStatus());
    ASSERT_EQ(parts.step_stats.size(), 1);
    ASSERT_NO_FATAL_FAILURE(ExpectAgreement(parts.step_stats[0])) << name;
  }
}

// Protobuf also refuses invalid UTF-8, and damage inside unused submessages.
TEST(DecoderTest, RefusesDamageOnlyWhereProtobufDoes) {
  int accepted = 0;
  int refused = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    MessageMaker maker(seed, 0);
    std::string bytes = maker.Message(*v1::StepStats::descriptor());
    if (bytes.empty()) continue;
    bytes[maker.Below(static_cast<int>(bytes.size()))] =
        static_cast<char>(maker.Below(256));
    if (v1::StepStats().ParseFromString(bytes)) {
      ASSERT_NO_FATAL_FAILURE(ExpectAgreement(bytes)) << "seed " << seed;
      ++accepted;
    } else if (!Decode(bytes).status.ok()) {
      ++refused;
    }
  }
  EXPECT_GT(accepted, 200);
  EXPECT_GT(refused, 200);
}

TEST(DecoderTest, RefusesAMessageCutAtAnyByte) {
  v1::RunMetadata metadata;
  ASSERT_TRUE(metadata.ParseFromString(ReadRecordedSteps("mlp").back()));
  v1::DeviceStepStats& device =
      *metadata.mutable_step_stats()->mutable_dev_stats(0);
  device.mutable_node_stats()->DeleteSubrange(3, device.node_stats_size() - 3);
  const std::string bytes = metadata.step_stats().SerializeAsString();
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(Decode(bytes.substr(0, size)).status));
  }
}

// The lengths around the record stay right, and a field follows it that would
// continue a cut value.
TEST(DecoderTest, RefusesARecordCutInsideAField) {
  v1::NodeExecStats node;
  node.set_node_name("n");
  node.set_all_start_micros(1'700'000'000'000'000);
  node.add_memory()->add_allocation_records()->set_alloc_bytes(-1);
  node.add_output()->mutable_tensor_description()->set_dtype(v1::DT_FLOAT);
  node.set_scheduled_nanos(1'700'000'000'000'000'000);
  const std::string record = node.SerializeAsString();
  const std::string name = "\x0a\x10/device:CPU:0123";
  for (size_t size = 0; size <= record.size(); ++size) {
    const std::string cut = record.substr(0, size);
    const std::string bytes = absl::StrCat(
        std::string{'\x0a', static_cast<char>(2 + size + name.size()), '\x12',
                    static_cast<char>(size)},
        cut, name);
    EXPECT_EQ(Decode(bytes).status.ok(), node.ParseFromString(cut)) << size;
  }
}

}  // namespace
}  // namespace stepscope::stepstats
