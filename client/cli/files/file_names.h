// What the names of files say.
#ifndef STEPSCOPE_CLIENT_CLI_FILES_FILE_NAMES_H_
#define STEPSCOPE_CLIENT_CLI_FILES_FILE_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stepscope::cli {

// The path that stands for it.
inline constexpr std::string_view kStandardInput = "-";

// What a compressed file's name may end in.
inline constexpr std::string_view kCompressionSuffixes[] = {".gz", ".zst",
                                                            ".zstd"};
std::string_view WithoutCompression(std::string_view file_name);

// The 7 of `step-007.pb`, `trace_step7.json` or `7.pb`.
std::optional<int64_t> StepNumberIn(std::string_view file_name);

// The 3 of `rank-3.json` or `trace_rank03.json.gz`.
std::optional<int64_t> RankIn(std::string_view file_name);

// The NAME of `NAME.xplane.pb` or `NAME.TIMESTAMP.pt.trace.json`, as profilers
// call their files for TensorBoard. Empty for any other.
std::string WorkerIn(std::string_view file_name);

// Orders runs of digits by their value: `step-2` comes before `step-10`.
bool NaturalLess(std::string_view a, std::string_view b);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_FILE_NAMES_H_
