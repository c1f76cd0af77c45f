#include "core/views/tensor_sizes.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/wide_int.h"
#include "core/stats/tensor_size_histogram.h"
#include "core/stats/usage.h"
#include "core/text/printable.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/paging.h"

namespace stepscope {
namespace {

using Histograms = std::map<std::string_view, TensorSizeHistogram>;

struct Channel {
  TensorSizeHistogram sizes;
  Int128 time_ps = 0;
};

struct Sizes {
  Histograms by_device;
  Histograms by_class;
  // By source class and destination class.
  std::map<std::pair<std::string_view, std::string_view>, Channel> channels;
};

Sizes Collect(const Aggregate& aggregate, DeviceClasses& classes) {
  Sizes sizes;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (!InTables(op.shown_in)) continue;
    const Usage usage = aggregate.stats.UsageOf(id, aggregate.catalog);
    if (usage.output_sizes.count() > 0)
      sizes.by_device[op.device].Merge(usage.output_sizes);
    if (op.source_device.empty()) continue;
    Channel& channel =
        sizes.channels[{classes.Of(op.source_device), classes.Of(op.device)}];
    channel.sizes.Merge(usage.transfer_sizes);
    channel.time_ps += stats.time_ps.stat().sum();
  }
  for (const auto& [device, histogram] : sizes.by_device) {
    sizes.by_class[classes.Of(device)].Merge(histogram);
  }
  return sizes;
}

void FillSizes(std::string_view name, const TensorSizeHistogram& histogram,
               v1::TensorSizes& out) {
  out.set_name(name);
  out.set_count(histogram.count());
  out.set_total_bytes(static_cast<double>(histogram.total_bytes()));
  if (histogram.count() == 0) return;
  out.set_min_bytes(histogram.min_bytes());
  out.set_max_bytes(histogram.max_bytes());
  for (const auto [index, count] : histogram.buckets()) {
    v1::TensorSizes::Bucket& bucket = *out.add_buckets();
    bucket.set_min_bytes(TensorSizeHistogram::BucketMinBytes(index));
    bucket.set_count(count);
  }
}

// Each function that takes a budget adds what fits in it, and returns how many
// histograms did not.
size_t AddLists(const Histograms& histograms, ReplyBudget& budget,
                google::protobuf::RepeatedPtrField<v1::TensorSizes>& list) {
  auto next = histograms.begin();
  return histograms.size() - budget.Append(histograms.size(), list,
                                           [&](size_t, v1::TensorSizes& out) {
                                             const auto& [name, histogram] =
                                                 *next++;
                                             FillSizes(name, histogram, out);
                                           });
}

size_t AddTransfers(const Sizes& sizes, ReplyBudget& budget,
                    v1::GetTensorSizesResponse& reply) {
  auto next = sizes.channels.begin();
  return sizes.channels.size() -
         budget.Append(sizes.channels.size(), *reply.mutable_transfers(),
                       [&](size_t, v1::Transfer& out) {
                         const auto& [ends, channel] = *next++;
                         out.set_source(ends.first);
                         out.set_destination(ends.second);
                         FillSizes(absl::StrCat("Channel: ", ends.first, " -> ",
                                                ends.second),
                                   channel.sizes, *out.mutable_sizes());
                         out.set_total_time_us(PsToUs(channel.time_ps));
                       });
}

// As TensorFlow writes sizes: "512B", "1.5KiB", "2.00MiB".
std::string BytesText(uint64_t bytes) {
  constexpr uint64_t kKiB = 1024;
  if (bytes < kKiB) return absl::StrCat(bytes, "B");
  size_t unit = 0;
  for (; bytes >= kKiB * kKiB; bytes /= kKiB) ++unit;
  return absl::StrFormat("%.*f%ciB", unit == 0 ? 1 : 2,
                         static_cast<double>(bytes) / kKiB, "KMGTPE"[unit]);
}

// `histogram` is not empty.
std::string HistogramText(const TensorSizeHistogram& histogram) {
  constexpr int kFullBarMarks = 40;
  const uint64_t total = histogram.count();
  std::string text = absl::StrFormat(
      "Count: %d, Average: %s, Min: %s, Max: %s\n%s\n", total,
      BytesText(static_cast<uint64_t>(histogram.total_bytes() / total)),
      BytesText(histogram.min_bytes()), BytesText(histogram.max_bytes()),
      std::string(54, '-'));
  const double percent_each = 100.0 / static_cast<double>(total);
  uint64_t so_far = 0;
  for (const auto [bucket, count] : histogram.buckets()) {
    so_far += count;
    const auto marks = static_cast<size_t>(
        (Uint128{count} * kFullBarMarks + total / 2) / total);
    absl::StrAppendFormat(
        &text, "[ %12s, %12s) %7d %7.3f%% %7.3f%% %s\n",
        BytesText(TensorSizeHistogram::BucketMinBytes(bucket)),
        BytesText(uint64_t{1} << bucket), count,
        percent_each * static_cast<double>(count),
        percent_each * static_cast<double>(so_far), std::string(marks, '#'));
  }
  return text;
}

size_t AddText(std::string_view title, const Histograms& histograms,
               ReplyBudget budget, std::string& text) {
  absl::StrAppend(&text, "\n", title, "\n");
  size_t left_out = histograms.size();
  for (const auto& [name, histogram] : histograms) {
    const std::string block = absl::StrCat("Device: ", Printable(name), "\n",
                                           HistogramText(histogram), "\n");
    if (!budget.Take(block.size())) break;
    text += block;
    --left_out;
  }
  return left_out;
}

}  // namespace

v1::GetTensorSizesResponse TensorSizes(const v1::GetTensorSizesRequest& request,
                                       const Aggregate& aggregate) {
  DeviceClasses classes;
  const Sizes sizes = Collect(aggregate, classes);
  v1::GetTensorSizesResponse reply;
  reply.set_steps(aggregate.stats.summary().traced_steps());

  ReplyBudget lists(kReplyListBytes / 2);
  size_t left_out =
      AddLists(sizes.by_class, lists, *reply.mutable_device_classes());
  left_out += AddTransfers(sizes, lists, reply);
  left_out += AddLists(sizes.by_device, lists, *reply.mutable_devices());

  const ReplyBudget section(kReplyListBytes / 4);
  std::string& text = *reply.mutable_text();
  if (request.verbose()) {
    left_out += AddText("Per device tensor size histogram.", sizes.by_device,
                        section, text);
  }
  left_out +=
      AddText("Aggregated per device / channel type tensor size histogram:",
              sizes.by_class, section, text);
  text += "\n";

  AddAggregateNotes(aggregate, *reply.mutable_notes());
  AddReplyCutNote(left_out, "histogram", "histograms", *reply.mutable_notes());
  return reply;
}

}  // namespace stepscope
