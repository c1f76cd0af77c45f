// One worker's capture, read and split into the requests that push it.
#ifndef STEPSCOPE_CLIENT_CLI_FILES_TRACE_FILE_H_
#define STEPSCOPE_CLIENT_CLI_FILES_TRACE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/content_id.h"
#include "client/cli/files/profile_file.h"
#include "core/import/formats/formats.h"
#include "core/import/trace/split.h"
#include "core/import/trace/step_marker.h"

namespace stepscope::cli {

// One for each worker in an XSpace, or in a trace of PyTorch or ONNX Runtime.
absl::StatusOr<std::vector<SplitTrace>> SplitProfilerFile(ProfileFile file,
                                                          TraceOptions options);

class TraceFile {
 public:
  // `file` is what `path` holds: one capture, or several if ranks were merged.
  // An error names the path.
  static absl::StatusOr<std::vector<TraceFile>> Parse(
      const std::string& path, ProfileFile file, const StepMarker& step_marker,
      size_t max_request_bytes);

  // The same for every copy of the capture, gzipped or not.
  uint64_t digest() const { return digest_; }
  // The same for a rank's own file, and for its part of a merged one.
  uint64_t Fingerprint() const;
  // Empty if neither the trace nor its file's name tells.
  const std::string& worker() const { return worker_; }
  // A serialized v1::DeviceProperties, or empty.
  const std::string& device() const { return split_.trace.origin.device; }

  size_t steps() const { return split_.steps.size(); }
  // The step's own number; else its index, counted from the number in the
  // file's name, or failing that from `first`.
  int64_t NumberOf(size_t index, int64_t first) const;
  ContentId IdOf(size_t index) const { return ids_[index]; }
  // A kSteps, kTimeline or kStepStats. Call it once for each step.
  ProfileFile TakeStep(size_t index);

 private:
  void IdentifyNeutralSteps();

  uint64_t digest_ = 0;
  std::vector<ContentId> ids_;
  std::string worker_;
  std::optional<int64_t> number_in_name_;
  SplitTrace split_;
  // Stands for the steps of a timeline.
  std::vector<ProfileFile> timeline_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_TRACE_FILE_H_
