// Streams steps to a server on loopback, and prints what it measured as JSON.
//
//   load_generator --port=7420 --workers=64 --steps=100 PAYLOAD...
//
// A payload file is a serialized PushRequest with only its payload set. Joined
// messages merge, so each request is a small header and a reference to such a
// file's bytes. This uses gRPC's C API, since only that can send a message that
// is compressed already. Any outcome but COMMITTED ends the program, unless
// --count_outcomes is given.
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/compression.h>
#include <grpc/credentials.h>
#include <grpc/grpc.h>
#include <grpc/slice.h>
#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/log/check.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "stepscope/v1/ingest.pb.h"

ABSL_FLAG(uint16_t, port, 0, "The server's port on 127.0.0.1.");
ABSL_FLAG(std::string, model, "bench", "The model to push to.");
ABSL_FLAG(uint32_t, workers, 1, "Each has its own connection and stream.");
ABSL_FLAG(uint32_t, first_worker, 0, "The number in the first worker's name.");
ABSL_FLAG(uint32_t, steps, 100, "How many steps each worker sends.");
ABSL_FLAG(uint32_t, window, 8,
          "The most requests in flight, over all workers.");
ABSL_FLAG(double, rate, 0, "Requests a second; 0 for as fast as acknowledged.");
ABSL_FLAG(bool, gzip, false, "Whether to send compressed requests.");
ABSL_FLAG(int64_t, first_step, 0, "The number of each worker's first step.");
ABSL_FLAG(int64_t, first_time_s, 0,
          "The first step's time since the epoch; 0 for arrival times.");
ABSL_FLAG(uint32_t, period_s, 1, "From one step's time to the next.");
ABSL_FLAG(std::string, tls_ca, "", "The PEM file to trust, for TLS.");
ABSL_FLAG(std::string, token, "", "The token to send.");
ABSL_FLAG(bool, count_outcomes, false,
          "Whether to bear any outcome, and print those of each payload. "
          "Nothing is sent again.");
ABSL_FLAG(absl::Duration, timeout, absl::Minutes(5), "When to give up.");

namespace stepscope {
namespace {

double MonotonicSeconds() {
  return gpr_timespec_to_micros(gpr_now(GPR_CLOCK_MONOTONIC)) / 1e6;
}

gpr_timespec Deadline(double monotonic_s) {
  return gpr_time_from_micros(static_cast<int64_t>(monotonic_s * 1e6),
                              GPR_CLOCK_MONOTONIC);
}

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
          GRPC_SLICE_LENGTH(slice)};
}

std::string LittleEndian(uint64_t value, int bytes) {
  std::string result;
  for (int i = 0; i < bytes; ++i) result += static_cast<char>(value >> (8 * i));
  return result;
}

uint32_t Crc32(std::string_view bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

std::string ReadFile(const std::string& path) {
  std::ostringstream contents;
  QCHECK(contents << std::ifstream(path, std::ios::binary).rdbuf())
      << "cannot read " << path;
  return std::move(contents).str();
}

// The part of a request that many requests share.
class Payload {
 public:
  Payload(const char* path, bool gzip) : gzip_(gzip) {
    bytes_ = ReadFile(path);
    plain_bytes_ = bytes_.size();
    crc_ = Crc32(bytes_);
    if (gzip) bytes_ = Deflate(bytes_);
  }

  // The request `header` and this payload make. It refers to this object.
  grpc_byte_buffer* Request(std::string header) const {
    std::string trailer;
    if (gzip_) {
      // One gzip member: the header as a stored block, then the payload's.
      constexpr std::string_view kStart("\x1f\x8b\x08\0\0\0\0\0\0\x03\0", 11);
      const uLong crc = crc32_combine(Crc32(header), crc_,
                                      static_cast<z_off_t>(plain_bytes_));
      trailer =
          LittleEndian(crc, 4) + LittleEndian(header.size() + plain_bytes_, 4);
      header = absl::StrCat(kStart, LittleEndian(header.size(), 2),
                            LittleEndian(~header.size(), 2), header);
    }
    std::array slices = {
        grpc_slice_from_copied_buffer(header.data(), header.size()),
        grpc_slice_from_static_buffer(bytes_.data(), bytes_.size()),
        grpc_slice_from_copied_buffer(trailer.data(), trailer.size())};
    grpc_byte_buffer* request = grpc_raw_compressed_byte_buffer_create(
        slices.data(), gzip_ ? 3 : 2,
        gzip_ ? GRPC_COMPRESS_GZIP : GRPC_COMPRESS_NONE);
    for (const grpc_slice& slice : slices) grpc_slice_unref(slice);
    return request;
  }

 private:
  static std::string Deflate(std::string_view plain) {
    constexpr int kGrpcLevel = 6;
    libdeflate_compressor* compressor = libdeflate_alloc_compressor(kGrpcLevel);
    std::string packed(
        libdeflate_deflate_compress_bound(compressor, plain.size()), '\0');
    packed.resize(libdeflate_deflate_compress(
        compressor, plain.data(), plain.size(), packed.data(), packed.size()));
    libdeflate_free_compressor(compressor);
    return packed;
  }

  bool gzip_;
  std::string bytes_;
  size_t plain_bytes_ = 0;
  uint32_t crc_ = 0;
};

// What all workers of a run share.
struct Load {
  std::vector<Payload> payloads;
  grpc_completion_queue* queue = nullptr;
  double deadline_s = 0;
  std::string stream_id = absl::StrCat(absl::GetCurrentTimeNanos());
  std::string authorization = "Bearer " + absl::GetFlag(FLAGS_token);
  size_t connected = 0;
  size_t pending_batches = 0;
  std::vector<double> latencies_s;  // Of the acknowledged requests.
  std::vector<std::array<size_t, v1::Outcome_ARRAYSIZE>>
      outcomes;  // By payload.
};

// One connection and its stream.
class Worker {
 public:
  // A batch of gRPC operations, and what to do once it completes.
  struct Tag {
    Worker* worker;
    void (Worker::*done)();
  };

  Worker(uint32_t index, Load& load) : index_(index), load_(load) {
    header_.mutable_source()->set_model(absl::GetFlag(FLAGS_model));
    header_.mutable_source()->set_worker(absl::StrFormat("worker-%05d", index));
    header_.set_stream_id(load.stream_id);
    call_ = grpc_channel_create_call(
        channel_, nullptr, GRPC_PROPAGATE_DEFAULTS, load.queue,
        grpc_slice_from_static_string("/stepscope.v1.IngestService/PushStream"),
        nullptr, Deadline(load.deadline_s), nullptr);
    Start(connected_,
          {{.op = GRPC_OP_SEND_INITIAL_METADATA,
            .data = {.send_initial_metadata = {
                         .count = absl::GetFlag(FLAGS_token).empty() ? 0U : 1U,
                         .metadata = &authorization_}}}});
    Start(read_, {{.op = GRPC_OP_RECV_INITIAL_METADATA,
                   .data = {.recv_initial_metadata = {&metadata_}}},
                  ReadOp()});
    Start(ended_, {{.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                    .data = {.recv_status_on_client = {
                                 .trailing_metadata = &trailers_,
                                 .status = &status_,
                                 .status_details = &status_details_}}}});
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    grpc_slice_unref(status_details_);
    grpc_metadata_array_destroy(&metadata_);
    grpc_metadata_array_destroy(&trailers_);
    grpc_call_unref(call_);
    grpc_channel_destroy(channel_);
  }

  // Sends the next step as soon as the stream can take it.
  void Push(double due_s) {
    due_s_.push_back(due_s);
    WriteNext();
  }

 private:
  static grpc_channel* Connect() {
    const auto integer = [](const char* key, int value) {
      return grpc_arg{.type = GRPC_ARG_INTEGER,
                      .key = const_cast<char*>(key),
                      .value = {.integer = value}};
    };
    std::array values = {
        integer(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        integer(GRPC_ARG_ENABLE_RETRIES, 0),
        integer(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        integer(GRPC_COMPRESSION_CHANNEL_DEFAULT_ALGORITHM,
                absl::GetFlag(FLAGS_gzip) ? GRPC_COMPRESS_GZIP
                                          : GRPC_COMPRESS_NONE)};
    const grpc_channel_args args = {values.size(), values.data()};
    const std::string ca = absl::GetFlag(FLAGS_tls_ca);
    grpc_channel_credentials* credentials =
        ca.empty() ? grpc_insecure_credentials_create()
                   : grpc_ssl_credentials_create(ReadFile(ca).c_str(), nullptr,
                                                 nullptr, nullptr);
    grpc_channel* channel = grpc_channel_create(
        absl::StrCat("ipv4:127.0.0.1:", absl::GetFlag(FLAGS_port)).c_str(),
        credentials, &args);
    grpc_channel_credentials_release(credentials);
    return channel;
  }

  void Start(Tag& tag, std::initializer_list<grpc_op> ops) {
    ++load_.pending_batches;
    QCHECK_EQ(
        grpc_call_start_batch(call_, ops.begin(), ops.size(), &tag, nullptr),
        GRPC_CALL_OK);
  }

  grpc_op ReadOp() {
    return {.op = GRPC_OP_RECV_MESSAGE, .data = {.recv_message = {&reply_}}};
  }

  void WriteNext() {
    if (request_ != nullptr || sent_ == due_s_.size()) return;
    header_.set_sequence(sent_);
    header_.set_step(absl::GetFlag(FLAGS_first_step) + sent_);
    if (const int64_t first_s = absl::GetFlag(FLAGS_first_time_s);
        first_s != 0) {
      header_.mutable_time()->set_seconds(
          first_s + int64_t{sent_} * absl::GetFlag(FLAGS_period_s));
    }
    request_ = load_.payloads[(index_ + sent_) % load_.payloads.size()].Request(
        header_.SerializeAsString());
    ++sent_;
    Start(written_,
          {{.op = GRPC_OP_SEND_MESSAGE, .data = {.send_message = {request_}}}});
  }

  void OnConnected() { ++load_.connected; }

  void OnWritten() {
    grpc_byte_buffer_destroy(std::exchange(request_, nullptr));
    if (sent_ < absl::GetFlag(FLAGS_steps)) {
      WriteNext();
    } else {
      Start(closed_, {{.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}});
    }
  }

  void OnClosed() {}

  void OnRead() {
    if (reply_ == nullptr) return;
    grpc_byte_buffer_reader reader;
    QCHECK(grpc_byte_buffer_reader_init(&reader, reply_));
    const grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    v1::PushResponse reply;
    QCHECK(reply.ParseFromString(View(bytes)) && acknowledged_ < sent_ &&
           (reply.outcome() == v1::OUTCOME_COMMITTED
                ? reply.sequence() == acknowledged_
                : absl::GetFlag(FLAGS_count_outcomes)))
        << "request " << acknowledged_ << " of worker " << index_ << " got "
        << reply;
    ++load_.outcomes[(index_ + acknowledged_) % load_.payloads.size()].at(
        reply.outcome());
    grpc_slice_unref(bytes);
    grpc_byte_buffer_reader_destroy(&reader);
    grpc_byte_buffer_destroy(std::exchange(reply_, nullptr));
    load_.latencies_s.push_back(MonotonicSeconds() - due_s_[acknowledged_++]);
    Start(read_, {ReadOp()});
  }

  void OnEnded() {
    QCHECK(status_ == GRPC_STATUS_OK)
        << "the stream of worker " << index_ << " ended with status " << status_
        << ": " << View(status_details_);
  }

  uint32_t index_;
  Load& load_;
  v1::PushRequest header_;
  std::vector<double> due_s_;  // By sequence.
  uint32_t sent_ = 0;
  uint32_t acknowledged_ = 0;

  grpc_channel* channel_ = Connect();
  grpc_call* call_ = nullptr;
  grpc_metadata authorization_ = {
      .key = grpc_slice_from_static_string("authorization"),
      .value = grpc_slice_from_static_string(load_.authorization.c_str())};
  grpc_byte_buffer* request_ = nullptr;  // Set while it is being written.
  grpc_byte_buffer* reply_ = nullptr;
  grpc_metadata_array metadata_{};
  grpc_metadata_array trailers_{};
  grpc_status_code status_ = GRPC_STATUS_UNKNOWN;
  grpc_slice status_details_ = grpc_empty_slice();

  Tag connected_{this, &Worker::OnConnected};
  Tag written_{this, &Worker::OnWritten};
  Tag closed_{this, &Worker::OnClosed};
  Tag read_{this, &Worker::OnRead};
  Tag ended_{this, &Worker::OnEnded};
};

// Handles one completed batch, if there is one before `until_s`.
void Poll(Load& load, double until_s) {
  QCHECK(MonotonicSeconds() < load.deadline_s) << "--timeout has passed";
  const grpc_event event =
      grpc_completion_queue_next(load.queue, Deadline(until_s), nullptr);
  if (event.type != GRPC_OP_COMPLETE) return;
  --load.pending_batches;
  const auto& tag = *static_cast<Worker::Tag*>(event.tag);
  (tag.worker->*tag.done)();
}

// Deals the requests out to the workers in turn. At a set rate, latency counts
// from when a request was due, so that a stalled server cannot hide its stall.
void Send(std::deque<Worker>& workers, size_t requests, Load& load) {
  const double rate = absl::GetFlag(FLAGS_rate);
  const double start_s = MonotonicSeconds();
  for (size_t i = 0; i < requests; ++i) {
    while (i - load.latencies_s.size() >= absl::GetFlag(FLAGS_window)) {
      Poll(load, load.deadline_s);
    }
    const double due_s =
        rate > 0 ? start_s + static_cast<double>(i) / rate : MonotonicSeconds();
    while (MonotonicSeconds() < due_s) Poll(load, due_s);
    workers[i % workers.size()].Push(due_s);
  }
  while (load.pending_batches > 0) Poll(load, load.deadline_s);
  QCHECK_EQ(load.latencies_s.size(), requests)
      << "acknowledgements are missing";
}

void Run(Load& load) {
  std::deque<Worker> workers;
  for (uint32_t i = 0; i < absl::GetFlag(FLAGS_workers); ++i) {
    workers.emplace_back(absl::GetFlag(FLAGS_first_worker) + i, load);
    // One at a time, or a thousand overflow the server's listen queue.
    while (load.connected < workers.size()) Poll(load, load.deadline_s);
  }
  const size_t requests = workers.size() * absl::GetFlag(FLAGS_steps);
  const double start_s = MonotonicSeconds();
  Send(workers, requests, load);
  const double elapsed_s = MonotonicSeconds() - start_s;

  std::ranges::sort(load.latencies_s);
  const auto percentile_ms = [&](size_t percent) {
    return 1000 * load.latencies_s[(requests * percent + 99) / 100 - 1];
  };
  absl::PrintF(
      R"({"requests": %d, "elapsed_s": %.4f, "p50_ms": %.3f, "p99_ms": %.3f)",
      requests, elapsed_s, percentile_ms(50), percentile_ms(99));
  if (absl::GetFlag(FLAGS_count_outcomes)) {
    const auto list = [](std::string* text, const auto& counts) {
      absl::StrAppend(text, "[", absl::StrJoin(counts, ","), "]");
    };
    absl::PrintF(R"(, "outcomes": [%s])",
                 absl::StrJoin(load.outcomes, ",", list));
  }
  absl::PrintF("}\n");
}

}  // namespace
}  // namespace stepscope

int main(int argc, char** argv) {
  const std::vector<char*> args = absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  QCHECK(args.size() > 1) << "name at least one payload file";
  QCHECK(absl::GetFlag(FLAGS_port) > 0 && absl::GetFlag(FLAGS_workers) > 0 &&
         absl::GetFlag(FLAGS_steps) > 0 && absl::GetFlag(FLAGS_window) > 0)
      << "--port, --workers, --steps and --window must be above 0";

  grpc_init();
  stepscope::Load load;
  for (size_t i = 1; i < args.size(); ++i) {
    load.payloads.emplace_back(args[i], absl::GetFlag(FLAGS_gzip));
  }
  load.outcomes.resize(load.payloads.size());
  load.queue = grpc_completion_queue_create_for_next(nullptr);
  load.deadline_s = stepscope::MonotonicSeconds() +
                    absl::ToDoubleSeconds(absl::GetFlag(FLAGS_timeout));
  stepscope::Run(load);
  grpc_completion_queue_shutdown(load.queue);
  grpc_completion_queue_destroy(load.queue);
  grpc_shutdown();
}
