// From the bytes on the wire to an Envelope.
#include "service/ingest/envelope.h"

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "core/testing/plain_status.h"
#include "gtest/gtest.h"
#include "service/ingest/timings.h"
#include "service/rpc/inflate.h"
#include "service/testing/requests.h"

namespace stepscope {
namespace {

constexpr int64_t kNowUs = 1'000'000'000'000'000;  // 2001-09-09T01:46:40Z

std::string Bytes(std::string_view text) {
  return FromText<v1::PushRequest>(text).SerializeAsString();
}

// The request that `envelope` stands for, with every default spelled out.
v1::PushRequest Rebuilt(const Envelope& envelope) {
  v1::PushRequest request;
  v1::Source& source = *request.mutable_source();
  source.set_model(envelope.model);
  source.set_run(envelope.run);
  source.set_worker(envelope.worker);
  for (const auto& [key, value] : envelope.labels) {
    (*source.mutable_labels())[key] = value;
  }
  request.set_stream_id(envelope.stream_id);
  request.set_sequence(envelope.sequence);
  if (envelope.step) request.set_step(*envelope.step);
  *request.mutable_time() = TimestampOf(envelope.time_us);
  const auto parse = [](const auto& parts, google::protobuf::Message* message) {
    EXPECT_TRUE(message->ParseFromString(absl::StrJoin(parts, "")));
  };
  if (envelope.payload == Envelope::Payload::kStepStats) {
    parse(envelope.payload_parts, request.mutable_step_stats());
  } else if (envelope.payload == Envelope::Payload::kRunMetadata) {
    parse(envelope.payload_parts, request.mutable_run_metadata());
  } else if (envelope.payload == Envelope::Payload::kTimings) {
    parse(envelope.payload_parts, request.mutable_timings());
  }
  if (!envelope.graph_parts.empty()) {
    parse(envelope.graph_parts, request.mutable_graph());
  }
  if (!envelope.device_parts.empty()) {
    parse(envelope.device_parts, request.mutable_device());
  }
  return request;
}

std::string TextOf(const v1::PushRequest& request) {
  std::string text;
  EXPECT_TRUE(google::protobuf::TextFormat::PrintToString(request, &text));
  return text;
}

TEST(EnvelopeTest, ReadsFieldsInAnyOrderAndNumberAsProtobufDoes) {
  std::vector<std::string> pieces;
  for (const char* text : {
           "source { model: 'other' }",
           "source { run: 'r' labels { key: 'k' value: '1' } }",
           "source { worker: 'w' labels { key: 'k' value: '' } }",
           "source { labels { key: 'j' value: '2' } }",
           "stream_id: 's'",
           "sequence: 1",
           "sequence: 18446744073709551615",
           "step: 0",
           "step: -9223372036854775808",
           "time { seconds: 7 }",
           "time { nanos: 999999000 }",
           "step_stats {}",
           "step_stats { dev_stats { device: 'd' } }",
           "run_metadata { partition_graphs { version: 1 } }",
           "timings { steps { duration_us: 2 } }",
           "graph {}",
           "graph { node { name: 'n' } }",
           "device { type: 'GPU' }",
       }) {
    pieces.push_back(Bytes(text));
  }
  pieces.emplace_back("\xf8\x07\x01");  // An unknown field.
  pieces.emplace_back("\x1a\x01x");     // The sequence, as a string.

  std::mt19937_64 random(1);
  for (int i = 0; i < 500; ++i) {
    std::string bytes = Bytes("device { vendor: 'v' } source { model: 'm' }");
    for (size_t count = random() % 12; count > 0; --count) {
      const std::string& piece = pieces[random() % pieces.size()];
      bytes.insert(random() % 2 == 0 ? 0 : bytes.size(), piece);
    }
    v1::PushRequest expected;
    ASSERT_TRUE(expected.ParseFromString(bytes));
    expected.DiscardUnknownFields();
    v1::Source& source = *expected.mutable_source();
    if (source.run().empty()) source.set_run("default");
    if (source.worker().empty()) source.set_worker("default");
    if (!expected.has_time()) *expected.mutable_time() = TimestampOf(kNowUs);

    Envelope envelope;
    ASSERT_EQ(ReadEnvelope(bytes, {}, {kNowUs}, envelope), absl::OkStatus());
    ASSERT_EQ(TextOf(Rebuilt(envelope)), TextOf(expected));
  }
}

Options SmallLimits() {
  return {.max_name_bytes = 8,
          .max_labels = 2,
          .import_limits = {.max_step_events = 2},
          .retention = absl::Hours(48)};
}

absl::Status Read(std::string_view bytes) {
  Envelope envelope;
  absl::Status status = ReadEnvelope(bytes, SmallLimits(), {kNowUs}, envelope);
  if (!status.ok() || envelope.payload != Envelope::Payload::kTimings) {
    return status;
  }
  return ReadTimings(envelope, SmallLimits(), SmallLimits().import_limits,
                     {kNowUs})
      .status();
}

// A good request, with `fields` on top.
absl::Status ReadWith(std::string_view fields) {
  return Read(Bytes("source { model: 'm' } step_stats {}") + Bytes(fields));
}

TEST(EnvelopeTest, TakesWhatIsJustWithinEachLimit) {
  for (const char* fields : {
           "source { model: '12345678' labels { key: 'a' } labels { key: 'b' "
           "} }",
           "time { seconds: 1000003600 }",
           "time { seconds: 999827200 }",
           "timings { steps { duration_us: 864e8 } steps { examples: "
           "9223372036854775807 } }",
       }) {
    EXPECT_EQ(ReadWith(fields), absl::OkStatus()) << fields;
  }
}

TEST(EnvelopeTest, NamesTheLimitThatIsPassed) {
  const std::string bytes = " passes the limit of 8 bytes (--max-name-bytes)";
  for (const auto& [fields, message] : std::map<std::string, std::string>{
           {"source { model: '123456789' }", "the model's name" + bytes},
           {"source { run: '123456789' }", "the run's name" + bytes},
           {"source { worker: '123456789' }", "the worker's name" + bytes},
           {"stream_id: '123456789'", "the stream's id" + bytes},
           {"source { labels { key: '123456789' } }", "a label's key" + bytes},
           {"source { labels { key: 'k' value: '123456789' } }",
            "a label's value" + bytes},
           {"source { labels [{ key: 'a' }, { key: 'b' }, { key: 'c' }] }",
            "the request passes the limit of 2 labels (--max-labels)"},
           {"timings { steps {} steps {} steps {} }",
            "the request passes the limit of 2 timings (--max-step-events)"},
       }) {
    EXPECT_EQ(Plain(ReadWith(fields)), absl::ResourceExhaustedError(message));
  }
}

TEST(EnvelopeTest, NamesWhatIsInvalid) {
  const std::string bad_time = "the time is before 1970, or no valid timestamp";
  const std::string ahead =
      "the time 2001-09-09T02:46:40Z is more than an hour ahead of the "
      "server's clock";
  for (const auto& [fields, message] : std::map<std::string, std::string>{
           {"source { run: 'a\\0' }",
            "the run's name holds invalid UTF-8 or a NUL"},
           {"source { labels { value: 'v' } }", "a label has an empty key"},
           {"time { seconds: -1 }", bad_time},
           {"time { nanos: -1 }", bad_time},
           {"time { nanos: 1000000000 }", bad_time},
           {"time { seconds: 1000003600 nanos: 1 }", ahead},
           {"timings { steps { time { seconds: 1000003600 nanos: 1 } } }",
            ahead},
           {"time { seconds: 999827199 }",
            "the time 2001-09-07T01:46:39Z is older than the retention of 48h "
            "(--retention)"},
           {"timings { steps { duration_us: -1 } }",
            "a timing's duration_us is -1, not from 0 to a day"},
           {"timings { steps { duration_us: nan } }",
            "a timing's duration_us is nan, not from 0 to a day"},
           {"timings { steps { duration_us: 1e11 } }",
            "a timing's duration_us is 1e+11, not from 0 to a day"},
           {"timings { steps { examples: 18446744073709551615 } }",
            "a timing has more than 2^63 examples"},
       }) {
    EXPECT_EQ(Plain(ReadWith(fields)), absl::InvalidArgumentError(message));
  }
  EXPECT_TRUE(absl::StrContains(
      ReadWith("time { seconds: 9223372036854775807 }").message(), "ahead"));
  EXPECT_EQ(Read(Bytes("step_stats {}")),
            absl::InvalidArgumentError("source.model is required"));
  EXPECT_TRUE(absl::StartsWith(Read(Bytes("source { model: 'm' }")).message(),
                               "the request has no step_stats"));
}

TEST(EnvelopeTest, ARefusalKeepsTheSequenceAndOnlySafeNames) {
  const std::string bytes = Bytes("source { model: 'm' } sequence: 7") +
                            "\x0a\x03\x12\x01\xff";  // The run's name.
  Envelope envelope;
  EXPECT_EQ(ReadEnvelope(bytes, {}, {kNowUs}, envelope).message(),
            "the run's name holds invalid UTF-8 or a NUL");
  EXPECT_EQ(envelope.sequence, 7U);
  EXPECT_EQ(envelope.model, "m");
  EXPECT_EQ(envelope.run, "");
}

TEST(EnvelopeTest, RefusesARequestThatIsCutAnywhere) {
  const std::string bytes = Bytes(
      "source { model: 'm' labels { key: 'k' } } sequence: 300 timings { steps "
      "{ step: 1 duration_us: 2 } }");
  ASSERT_EQ(Read(bytes), absl::OkStatus());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(Read(bytes.substr(0, size)))) << size;
  }
  // A duration of one byte, inside lengths that are right.
  EXPECT_TRUE(absl::StartsWith(
      Read(bytes + "\x52\x04\x0a\x02\x11\x01").message(), "the timings"));
}

TEST(EnvelopeTest, ReadsTimingsToTheNanosecond) {
  const std::string bytes =
      Bytes(
          "source { model: 'm' } time { seconds: 5 } timings { steps { step: "
          "0 duration_us: 1.2346 examples: 0 } }") +
      Bytes("timings { steps { time { seconds: 6 nanos: 1999 } } }");
  Envelope envelope;
  ASSERT_EQ(ReadEnvelope(bytes, {}, {kNowUs}, envelope), absl::OkStatus());
  const std::vector<Timing> timings =
      ReadTimings(envelope, {}, {}, {kNowUs}).value().by_time;
  ASSERT_EQ(timings.size(), 2U);
  EXPECT_EQ(timings[0].time_us, 5'000'000);
  EXPECT_EQ(timings[0].number, 0);
  EXPECT_EQ(timings[0].duration_ps, 1'235'000);
  EXPECT_EQ(timings[0].examples, 0);
  EXPECT_EQ(timings[1].time_us, 6'000'001);
  EXPECT_EQ(timings[1].number, std::nullopt);
  EXPECT_EQ(timings[1].examples, std::nullopt);
}

// zlib's window bits for the two forms that gRPC sends.
constexpr int kDeflate = 15;
constexpr int kGzip = 31;

std::string Compressed(std::string data, int window_bits) {
  z_stream stream = {};
  EXPECT_EQ(deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                         window_bits, 8, Z_DEFAULT_STRATEGY),
            Z_OK);
  std::string packed(deflateBound(&stream, data.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

TEST(InflateTest, PassesAPlainRequestOnWithoutACopy) {
  const std::string bytes = Bytes("source { model: 'm' }");
  MessageBuffer buffer;
  EXPECT_EQ(Inflate(bytes, 100, buffer).value().data(), bytes.data());
  EXPECT_EQ(Inflate("", 100, buffer).value(), "");
}

TEST(InflateTest, UnpacksUpToTheLimitAndTakesNoMoreMemory) {
  const std::string data(1'000'000, 'x');
  for (const int form : {kDeflate, kGzip}) {
    const std::string packed = Compressed(data, form);
    MessageBuffer buffer;
    EXPECT_EQ(Plain(Inflate(packed, 999'999, buffer).status()),
              absl::ResourceExhaustedError(
                  "the request, unpacked, passes the limit of 999999 bytes "
                  "(--max-request-bytes)"));
    EXPECT_LE(buffer.capacity(), 999'999U);
    EXPECT_TRUE(Inflate(packed, data.size(), buffer).value() == data);
    // A buffer that is already large must not lift the limit.
    EXPECT_FALSE(Inflate(packed, 1000, buffer).ok());
  }
}

TEST(InflateTest, RefusesDataThatIsCutOrChanged) {
  for (const int form : {kDeflate, kGzip}) {
    std::string packed = Compressed("some bytes, some bytes", form);
    MessageBuffer buffer;
    for (size_t size = 2; size < packed.size(); ++size) {
      EXPECT_FALSE(Inflate(packed.substr(0, size), 1000, buffer).ok()) << size;
    }
    packed.back() ^= 1;
    EXPECT_EQ(
        Inflate(packed, 1000, buffer).status(),
        absl::InvalidArgumentError("the request's compressed data is damaged"));
  }
}

}  // namespace
}  // namespace stepscope
