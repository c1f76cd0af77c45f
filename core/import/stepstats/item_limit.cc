#include "core/import/stepstats/item_limit.h"

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/limit_error.h"
#include "core/import/wire_fields.h"
#include "core/import/wire_reader.h"

namespace stepscope::stepstats {
namespace {

using wire::Message;
using wire::ReadFields;
using wire::Repeated;

// Up to any fault, which decoding will report.
size_t CountItems(std::string_view record, int max_nesting) {
  WireReader reader(record, max_nesting);
  size_t items = 0;
  const auto count = [&] { ++items; };
  const auto memory = [&] {
    count();
    ReadFields(reader, Repeated<6>(count));
  };
  const auto shape = [&] { ReadFields(reader, Repeated<2>(count)); };
  const auto output = [&] {
    count();
    ReadFields(reader,
               Message<3>([&] { ReadFields(reader, Message<2>(shape)); }));
  };
  ReadFields(reader, Repeated<6>(memory), Repeated<7>(output));
  return items;
}

}  // namespace

bool ItemLimit::AdmitsOnCounting(std::string_view record) {
  const size_t items = step_.outputs.size() + step_.dims.size() +
                       allocators_.item_count() +
                       CountItems(record, limits_.max_nesting);
  if (items > limits_.max_step_items) return false;
  safe_bytes_ = 2 * (limits_.max_step_items - items);
  return true;
}

absl::Status ItemLimit::Error() const {
  return LimitError("the step", limits_.max_step_items,
                    "outputs, dimensions and allocations", "--memory-limit");
}

}  // namespace stepscope::stepstats
