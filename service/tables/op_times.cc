// The stored form, in the notation of docs/storage.md:
//
//   op_times = StepFigures details sum...
//   sum      = self_time << 1 | irregular : u    in the unit
//              skipped:u calls:u                 if irregular
//
// A regular sum is one call of the next variant.
#include "service/tables/op_times.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "service/tables/rows.h"

namespace stepscope {
namespace {

// Marks an entry that is not one call of the variant after the last one's.
constexpr uint64_t kIrregular = 1;

struct Sum {
  uint64_t calls = 0;
  uint64_t self_ps = 0;
};

}  // namespace

std::string EncodeOpTimes(const StepRecord& step, const Catalog& catalog) {
  // The step's unlisted variants come before the catalog's, which may grow.
  std::vector<Sum> sums(step.unlisted.size() + catalog.variant_count());
  for (const Sample& sample : step.samples) {
    const bool listed = (sample.variant & StepRecord::kUnlistedBit) == 0;
    Sum& sum = sums[listed ? step.unlisted.size() + sample.variant
                           : sample.variant & ~StepRecord::kUnlistedBit];
    ++sum.calls;
    sum.self_ps = std::min<uint64_t>(
        sum.self_ps + (sample.duration_ps - sample.nested_ps), INT64_MAX);
  }
  ByteWriter writer;
  rows::StepFigures figures;
  ToRow(step.figures, figures);
  writer.Message(figures);
  step.WriteDetails(writer);
  size_t next = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const Sum& sum = sums[i];
    if (sum.calls == 0) continue;
    const bool regular = i == next && sum.calls == 1;
    writer.Uint(sum.self_ps / step.unit_ps << 1 | (regular ? 0 : kIrregular));
    if (!regular) {
      writer.Uint(i - next);
      writer.Uint(sum.calls);
    }
    next = i + 1;
  }
  return writer.Finish();
}

absl::Status DecodeOpTimes(std::string_view block, const Catalog& catalog,
                           StepRecord& step, uint32_t most_samples) {
  ByteReader reader(block);
  rows::StepFigures figures;
  reader.Message(figures);
  step.figures = FromRow(figures, reader);
  step.anomalies = {};
  step.ReadDetails(reader, catalog);
  const uint64_t unit_ps = std::exchange(step.unit_ps, 1);
  if (unit_ps == 0) reader.Fail();
  step.samples.clear();
  const size_t unlisted = step.unlisted.size();
  const size_t variants = unlisted + catalog.variant_count();
  for (size_t i = 0; !reader.AtEnd(); ++i) {
    const uint64_t head = reader.Uint();
    int64_t calls = 1;
    if ((head & kIrregular) != 0) {
      i += reader.Below(variants);
      calls = reader.Below(most_samples - step.samples.size());
    }
    if (i >= variants || calls == 0 || head >> 1 > INT64_MAX / unit_ps) {
      reader.Fail();
      break;
    }
    const auto self_ps = static_cast<int64_t>((head >> 1) * unit_ps);
    const auto variant = static_cast<uint32_t>(
        i < unlisted ? i | StepRecord::kUnlistedBit : i - unlisted);
    step.samples.insert(step.samples.end(), calls,
                        {variant, kUnplaced, self_ps / calls});
    step.samples.back().duration_ps += self_ps % calls;
  }
  return reader.Finish("a kept trace");
}

}  // namespace stepscope
