// Reads the neutral `steps` payload.
#ifndef STEPSCOPE_CORE_IMPORT_STEPS_STEPS_READER_H_
#define STEPSCOPE_CORE_IMPORT_STEPS_STEPS_READER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/steps/tables.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope {

// It holds the payload's tables, and decodes one step at a time from its bytes,
// which must outlive it. An error names the step and the field.
class StepsReader {
 public:
  // The spans are in the payload's order, and are the visitor's to change.
  using SpanVisitor = absl::FunctionRef<absl::Status(
      const StepHeader& header, std::vector<Span>& own,
      std::vector<Span>& borrowed)>;
  // `number` is the step's own, if it has one.
  using StepVisitor =
      absl::FunctionRef<void(std::optional<int64_t> number, Step& step)>;

  // `parts` are the serialized occurrences of one v1::Steps field.
  static absl::StatusOr<StepsReader> Open(
      std::span<const std::string_view> parts, const ImportLimits& limits);

  const TraceOrigin& origin() const { return origin_; }
  const Definitions& definitions() const& { return tables_.definitions(); }
  Definitions definitions() && { return std::move(tables_).definitions(); }

  absl::Status Import(SiteTable& sites, StepVisitor visit) const;
  // For those who write the steps out again. Stops at the visitor's error too.
  absl::Status ForEachStep(SpanVisitor visit) const;

 private:
  struct EncodedStep {
    std::string_view part;
    std::string_view bytes;
  };

  ImportLimits limits_;
  steps::Tables tables_;
  TraceOrigin origin_;
  std::vector<EncodedStep> steps_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_STEPS_STEPS_READER_H_
