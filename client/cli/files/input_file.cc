#include "client/cli/files/input_file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/files/file_names.h"
#include "core/base/status_macros.h"
#include "core/import/compression.h"

namespace stepscope::cli {
namespace {

constexpr size_t kMagicBytes = 4;
constexpr size_t kReadBytes = 128 << 10;
// From this size on, malloc gives a freed block straight back to the system.
constexpr size_t kBlockBytes = 32 << 20;

absl::Status StatusOf(gzFile file) {
  int error = Z_OK;
  gzerror(file, &error);
  if (error == Z_OK) return absl::OkStatus();
  if (error == Z_ERRNO) return absl::DataLossError(std::strerror(errno));
  // A pipe has no offset.
  const z_off_t offset = gzoffset(file);
  return absl::DataLossError(
      absl::StrCat(error == Z_BUF_ERROR ? "truncated" : "corrupt", " gzip data",
                   offset < 0 ? "" : absl::StrCat(" at byte ", offset)));
}

}  // namespace

absl::Status FileTooLarge(size_t max_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "larger than ", max_bytes, " bytes unpacked (--max-file-bytes)"));
}

InputFile::InputFile(const std::string& path, size_t head_bytes)
    : file_(path == kStandardInput ? gzdopen(dup(STDIN_FILENO), "rb")
                                   : gzopen(path.c_str(), "rb"),
            gzclose) {
  if (file_ == nullptr) {
    status_ = absl::NotFoundError(std::strerror(errno));
    ended_ = true;
    return;
  }
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (!error && path != kStandardInput) size_on_disk_ = size;
  Fill(head_, kMagicBytes);
  if (IsZstd(head_)) zstd_.emplace(std::exchange(head_, {}));
  Fill(head_, head_bytes);
}

size_t InputFile::ReadFile(std::span<char> out) {
  const size_t read = gzfread(out.data(), 1, out.size(), file_.get());
  status_.Update(StatusOf(file_.get()));
  return read;
}

void InputFile::Fill(std::string& bytes, size_t size) {
  while (!ended_ && bytes.size() < size) {
    const size_t start = bytes.size();
    const size_t wanted = std::min(kReadBytes, size - start);
    bytes.resize(start + wanted);
    const std::span out = std::span(bytes).subspan(start);
    const auto read_file = [this](std::span<char> to) { return ReadFile(to); };
    const size_t read = zstd_ ? zstd_->Read(out, read_file) : read_file(out);
    if (zstd_) status_.Update(zstd_->status());
    bytes.resize(start + read);
    // zlib reads ahead, and hands over what came before a fault first.
    ended_ = read < wanted;
  }
}

// A string that grew as it was read would hold two copies each time it moved,
// and compressed data does not tell the size reliably. So what outgrows the
// size on disk is read in blocks, each of which is freed as it is joined to the
// others.
absl::StatusOr<std::string> InputFile::ReadAll(size_t max_bytes) && {
  std::vector<std::string> blocks;
  size_t total = std::max(size_on_disk_, head_.size());
  if (total <= max_bytes) {
    std::string& first = blocks.emplace_back(std::move(head_));
    // One byte more, to meet the end.
    first.reserve(total + 1);
    Fill(first, total + 1);
    total = first.size();
  }
  while (!ended_ && total <= max_bytes) {
    std::string& block = blocks.emplace_back();
    block.reserve(kBlockBytes);
    Fill(block, kBlockBytes);
    total += block.size();
  }
  RETURN_IF_ERROR(status_);
  if (total > max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("larger than ", max_bytes, " bytes unpacked"));
  }
  if (blocks.size() == 1) return std::move(blocks.front());
  std::string bytes;
  bytes.reserve(total);
  for (std::string& block : blocks) {
    bytes += block;
    std::string().swap(block);
  }
  return bytes;
}

}  // namespace stepscope::cli
