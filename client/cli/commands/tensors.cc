// `tensors`.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope::cli {
namespace {

using Reply = v1::GetTensorSizesResponse;

Table SizesTable(
    const char* title,
    const google::protobuf::RepeatedPtrField<v1::TensorSizes>& all) {
  Table table({{title, Column::kName},
               {"TENSORS"},
               {"TOTAL"},
               {"MIN", Column::kFigure, Need::kLow},
               {"MAX", Column::kFigure, Need::kHigh}});
  for (const v1::TensorSizes& sizes : all) {
    table.AddRow(
        {sizes.name(), FormatCount(sizes.count()),
         FormatBytes(sizes.total_bytes()),
         CellIf(sizes.has_min_bytes(), sizes.min_bytes(), FormatByteCount),
         CellIf(sizes.has_max_bytes(), sizes.max_bytes(), FormatByteCount)});
  }
  return table;
}

Table TransferTable(const Reply& reply) {
  Table table({{"FROM", Column::kName},
               {"TO", Column::kName},
               {"TENSORS", Column::kFigure, Need::kHigh},
               {"TOTAL"},
               {"TIME", Column::kFigure, Need::kHigh}});
  for (const v1::Transfer& transfer : reply.transfers()) {
    table.AddRow({transfer.source(), transfer.destination(),
                  FormatCount(transfer.sizes().count()),
                  FormatBytes(transfer.sizes().total_bytes()),
                  FormatMicros(transfer.total_time_us())});
  }
  return table;
}

void AddHistogram(const v1::TensorSizes& sizes, Page& page) {
  uint64_t most = 0;
  for (const auto& bucket : sizes.buckets()) {
    most = std::max(most, bucket.count());
  }
  Table table({{"AT LEAST"}, {"TENSORS"}, {"", Column::kWord, Need::kLow}});
  for (const auto& bucket : sizes.buckets()) {
    table.AddRow({FormatByteCount(bucket.min_bytes()),
                  FormatCount(bucket.count()),
                  FormatBar(bucket.count(), most)});
  }
  page.AddTable(table, absl::StrCat(sizes.name(), ":"));
}

// A line per bucket, so that the histograms can be plotted.
std::string SizesCsv(const Reply& reply) {
  std::string text =
      "kind,name,count,total_bytes,min_bytes,max_bytes,total_time_us,"
      "bucket_min_bytes,bucket_count\n";
  const auto add = [&](const char* kind, const v1::TensorSizes& sizes,
                       const std::string& time_us) {
    for (const auto& bucket : sizes.buckets()) {
      absl::StrAppend(&text, kind, ",", CsvText(sizes.name()), ",",
                      sizes.count(), ",", ShortestDigits(sizes.total_bytes()),
                      ",", sizes.min_bytes(), ",", sizes.max_bytes(), ",",
                      time_us, ",", bucket.min_bytes(), ",", bucket.count(),
                      "\n");
    }
  };
  for (const auto& sizes : reply.device_classes()) add("class", sizes, "");
  for (const auto& sizes : reply.devices()) add("device", sizes, "");
  for (const v1::Transfer& transfer : reply.transfers()) {
    add("channel", transfer.sizes(), ShortestDigits(transfer.total_time_us()));
  }
  return text;
}

}  // namespace

absl::StatusOr<Output> Tensors(const Query& query, bool verbose) {
  v1::GetTensorSizesRequest request;
  request.set_verbose(verbose);
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<Reply>(query, "GetTensorSizes", request));
  if (query.format == Format::kText) {
    return PresentText(reply.text(), reply.notes());
  }
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query, CountSteps(reply.steps()), reply.range()));
    if (reply.devices().empty() && reply.transfers().empty()) {
      page.AddLine(
          "No tensor sizes: these profiles do not record what ops output.");
    }
    page.AddTable(SizesTable("DEVICE CLASS", reply.device_classes()));
    page.AddTable(SizesTable("DEVICE", reply.devices()));
    page.AddTable(TransferTable(reply), "Transfers:");
    for (const auto& sizes : reply.device_classes()) AddHistogram(sizes, page);
    if (!verbose) return;
    for (const auto& sizes : reply.devices()) AddHistogram(sizes, page);
    for (const auto& transfer : reply.transfers()) {
      AddHistogram(transfer.sizes(), page);
    }
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return SizesCsv(reply); });
}

}  // namespace stepscope::cli
