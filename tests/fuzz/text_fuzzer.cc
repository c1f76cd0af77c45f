// The input's first part names a family of small parsers, and the rest is their
// text.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "client/cli/arguments.h"
#include "client/cli/files/file_names.h"
#include "client/cli/files/proto_formats.h"
#include "client/cli/render/text.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/trace/step_marker.h"
#include "core/model/device_name.h"
#include "core/model/scope.h"
#include "core/model/text.h"
#include "core/text/csv.h"
#include "core/text/duration.h"
#include "core/text/printable.h"
#include "core/views/paging.h"
#include "service/access/guard.h"
#include "service/access/token.h"
#include "service/api/listen_address.h"
#include "service/http/flat_table.h"
#include "service/http/message.h"
#include "service/http/origin.h"
#include "service/http/parameters.h"
#include "service/notify/webhook.h"
#include "service/query/page_tokens.h"
#include "service/query/step_bookmark.h"
#include "stepscope/v1/history.pb.h"
#include "stepscope/v1/op_table.pb.h"
#include "tests/fuzz/fuzzer.h"

namespace stepscope::fuzz {
namespace {

constexpr absl::Time kNow = absl::FromUnixSeconds(1'800'000'000);

void TestTokens(std::string_view text) {
  // As a header, to a guard that has no tokens yet.
  CHECK(absl::IsUnauthenticated(Guard("unread").Authenticate(text).status()));
  const absl::StatusOr<std::vector<Token>> tokens = ParseTokens(text);
  if (!tokens.ok()) return;
  for (const Token& token : *tokens) {
    CHECK(token.Covers("resnet") || !token.CoversEveryModel());
    const absl::StatusOr<std::string> line = FormatToken(token);
    CHECK_OK(line.status());
    const Token again = ParseTokens(*line).value().at(0);
    CHECK(again.name == token.name && again.scopes == token.scopes &&
          again.model_patterns == token.model_patterns &&
          again.digest == token.digest);
  }
}

// The lines, each `name=value`, serve as parameters and as headers.
void TestHttp(std::string_view text) {
  HttpRequest http;
  for (const std::string_view line : absl::StrSplit(text, '\n'))
    http.headers.push_back(absl::StrSplit(line, absl::MaxSplits('=', 1)));
  v1::GetOpTableRequest request;
  const std::string hosts[] = {"stepscope.example"};
  for (const absl::Status& status :
       {SetParameters(http.headers, kNow, request), CheckOrigin(http),
        CheckHost(http, hosts)}) {
    if (!status.ok()) CHECK(IsCleanText(ErrorResponse(status).body));
  }
  CHECK(v1::GetOpTableRequest().ParseFromString(request.SerializeAsString()));
  CHECK(!http.AcceptsGzip() ||
        absl::StrContains(http.Header("Accept-Encoding"), "gzip"));
  if (absl::StatusOr<FlatTable> table =
          FlatTable::Create(*v1::GetTimeSeriesResponse::descriptor(),
                            http.Header("table"), FlatTable::Format::kCsv);
      table.ok()) {
    table->Add(v1::GetTimeSeriesResponse());
    CHECK(!std::move(*table).Finish().empty());
  }
}

void TestPageToken(std::string_view text) {
  if (const auto steps = StepBookmark::Parse(text); steps.ok()) {
    CHECK_GE(steps->last->time_us, 0);
    CHECK(StepBookmark::Parse(steps->Token()).value() == *steps);
  }
  if (const auto table = TableCursor::Parse(text); table.ok())
    CHECK(TableCursor::Parse(table->Token()).value() == *table);
  ListingCursor::Parse(text).IgnoreError();
  CHECK(ListingCursor::Parse(ListingCursor::TokenAfter(text)).value().after ==
        text);

  const absl::StatusOr<Page> page = Page::Parse(text.size() % 3, text);
  if (!page.ok()) return;
  constexpr size_t kRows = 5;
  v1::GetOpTableResponse reply;
  const std::string next =
      page->Append(kRows, *reply.mutable_rows(), *reply.mutable_notes(),
                   [&](size_t index, v1::OpRow&) { CHECK_LT(index, kRows); });
  CHECK_OK(Page::Parse(0, next).status());
}

void TestArgument(std::string_view text) {
  if (const auto moment = cli::ParseMoment(text); moment.ok())
    CHECK(!moment->relative || moment->At(kNow) <= kNow);
  if (const auto interval = cli::ParseInterval(text); interval.ok())
    CHECK(*interval > absl::ZeroDuration());
  if (const auto range = cli::ParseStepRange(text); range.ok())
    CHECK_LE(range->begin, range->end);
  if (const auto label = cli::ParseLabel(text); label.ok())
    CHECK_EQ(absl::StrCat(label->first, "=", label->second), text);
  const double fraction = cli::ParseFraction(text).value_or(0);
  CHECK(0 <= fraction && fraction <= 1);
  CHECK_GE(cli::ParseChange(text).value_or(0), 0);
  CHECK(std::isfinite(cli::ParsePositive(text).value_or(1)));
  CHECK_GE(cli::ParseCount(text).value_or(0), 0);
  if (const auto duration = ReadDuration(text))
    CHECK(absl::ZeroDuration() <= *duration && *duration <= kLongestDuration);
  // Only split: the host is never looked up.
  if (const auto address = SplitHostAndPort(text))
    CHECK(absl::StrContains(text, address->host));
  CHECK_GE(cli::ParsePositiveCount(text).value_or(1), 1);
  if (const auto marker = StepMarker::Parse(text); marker.ok())
    CHECK_EQ(marker->pattern(), text);
  // Only split too: nothing is posted.
  if (const auto hook = Webhook::Parse(text)) {
    CHECK(text.starts_with(hook->origin) && hook->path.starts_with('/'));
    CHECK_EQ(text.find_first_of(" \r\n"), std::string_view::npos);
  }
  TestPageToken(text);
}

// A pattern, and on the next line a scope.
void TestScope(std::string_view text) {
  const std::pair<std::string_view, std::string_view> lines =
      absl::StrSplit(text, absl::MaxSplits('\n', 1));
  const auto [wanted, scope] = lines;
  for (const std::string_view above : ScopesDownTo(scope))
    CHECK(scope.starts_with(above));
  CHECK_EQ(std::ranges::count(FoldLayers(scope), '/'),
           std::ranges::count(scope, '/'));
  const absl::StatusOr<ScopePattern> pattern = ScopePattern::Parse(wanted);
  if (!pattern.ok() || wanted == kRootScope) return;
  CHECK(pattern->Match(wanted).has_value());
  if (const std::optional<size_t> depth = pattern->Match(scope))
    CHECK(pattern->Match(absl::StrCat(scope, "/below")) == depth);
}

void TestName(std::string_view text) {
  const stepstats::LaneName lane(text);
  CHECK(text.starts_with(lane.task));
  CHECK(!DeviceClass(text).empty());

  constexpr size_t kMaxBytes = 40;
  const CleanName clean = CleanUpName(text, kMaxBytes);
  CHECK(IsCleanText(clean.text) && clean.text.size() <= kMaxBytes);
  CHECK(clean.cut || clean.repaired || clean.text == text);
  const std::string printable = Printable(text);
  CHECK(IsCleanText(printable) && cli::IsText(printable, ""));
  CHECK_EQ(Printable(printable), printable);
  CHECK(IsCleanText(CsvText(text)) &&
        IsCleanText(cli::MarkdownCode(printable)));
  const size_t width = 1 + text.size() % 30;
  CHECK_LE(cli::DisplayWidth(cli::Shorten(printable, width)), width);
  CHECK(cli::Wrap(printable, width).ends_with('\n'));
  const std::string known[] = {"other", std::string(text)};
  CHECK(!NearestNames(text, known, 1).empty());

  CHECK_GE(cli::StepNumberIn(text).value_or(0), 0);
  CHECK_GE(cli::RankIn(text).value_or(0), 0);
  CHECK(text.find(cli::WorkerIn(text)) != std::string_view::npos);
  const std::string_view left = text.substr(0, text.size() / 2);
  const std::string_view right = text.substr(text.size() / 2);
  CHECK(!cli::NaturalLess(left, right) || !cli::NaturalLess(right, left));
}

}  // namespace

void TestInput(std::string_view input) {
  const std::vector<std::string_view> parts = PartsOf(input);
  if (parts.size() < 2) return;
  // The last, which ends where the input's memory does.
  const std::string_view text = parts.back();
  if (parts[0] == "tokens") TestTokens(text);
  if (parts[0] == "http") TestHttp(text);
  if (parts[0] == "argument") TestArgument(text);
  if (parts[0] == "name") TestName(text);
  if (parts[0] == "scope") TestScope(text);
}

}  // namespace stepscope::fuzz
