#include "lib/spool/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

namespace pgbarge::spool {
namespace {

absl::Status Damaged(const Frame& frame, absl::string_view problem) {
  return WithHint(absl::DataLossError(absl::StrFormat("the spill file is damaged at byte %d: %s",
                                                      frame.offset, problem)),
                  "Check the disk that holds the spill directory, or choose another. The source "
                  "still has the changes.");
}

// zstd verifies a checksum only if the frame's own header, which may be damaged, announces one.
bool AnnouncesChecksum(absl::string_view frame) {
  constexpr absl::string_view kMagic = "\x28\xB5\x2F\xFD";
  constexpr int kChecksumFlag = 0x04;
  return absl::ConsumePrefix(&frame, kMagic) && !frame.empty() && (frame[0] & kChecksumFlag) != 0;
}

absl::Status FileError(int error, absl::string_view action) {
  const absl::Status status = SystemError(error, action);
  if (error != ENOSPC && error != EDQUOT && error != EFBIG) {
    return WithHint(status, "Choose a spill directory that exists and is writable.");
  }
  return WithHint(
      WithCode(status, absl::StatusCode::kResourceExhausted),
      "Free some space, choose another --spill-dir, or raise --memory-limit. The source "
      "still has the changes.");
}

}  // namespace

absl::Status ReadFrame(const Frame& frame, absl::Span<char> content) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decompressor(ZSTD_createDCtx(),
                                                                          &ZSTD_freeDCtx);
  CHECK(decompressor != nullptr);
  std::vector<char> buffer(std::min<uint64_t>(frame.size, ZSTD_DStreamInSize()));
  ZSTD_outBuffer out = {.dst = content.data(), .size = content.size()};
  size_t unfinished = 1;
  for (uint64_t done = 0; done < frame.size;) {
    const ssize_t count = pread(frame.file->fd.get(), buffer.data(),
                                std::min<uint64_t>(buffer.size(), frame.size - done),
                                static_cast<off_t>(frame.offset + done));
    if (count < 0) return Damaged(frame, SystemError(errno, "could not read it").message());
    if (count == 0) break;
    if (done == 0 && !AnnouncesChecksum({buffer.data(), static_cast<size_t>(count)})) {
      return Damaged(frame, "the frame's header is wrong");
    }
    done += count;
    ZSTD_inBuffer in = {.src = buffer.data(), .size = static_cast<size_t>(count)};
    while (in.pos < in.size) {
      const size_t progress = in.pos + out.pos;
      unfinished = ZSTD_decompressStream(decompressor.get(), &out, &in);
      if (ZSTD_isError(unfinished) != 0) return Damaged(frame, ZSTD_getErrorName(unfinished));
      if (in.pos + out.pos == progress) return Damaged(frame, "the frame is too long");
    }
  }
  if (unfinished != 0 || out.pos != out.size) return Damaged(frame, "the frame is cut short");
  return absl::OkStatus();
}

SpillWriter::SpillWriter(std::string directory, uint64_t limit)
    : directory_(std::move(directory)),
      limit_(limit),
      compressor_(ZSTD_createCCtx(), &ZSTD_freeCCtx),
      buffer_(ZSTD_CStreamOutSize()) {
  CHECK(compressor_ != nullptr);
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_checksumFlag, 1);
  // A fast level: compression competes for the CPU with the servers that we are waiting for.
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_compressionLevel, -1);
}

absl::StatusOr<SpillWriter> SpillWriter::Open(std::string directory, uint64_t limit) {
  SpillWriter writer(std::move(directory), limit);
  RETURN_IF_ERROR(writer.FileWithRoom().status());
  return writer;
}

uint64_t SpillWriter::BytesOnDisk() const {
  uint64_t bytes = 0;
  for (const auto& file : files_) {
    if (const std::shared_ptr<SpillFile> open = file.lock()) bytes += open->size;
  }
  return bytes;
}

absl::StatusOr<std::shared_ptr<SpillFile>> SpillWriter::FileWithRoom() {
  // Space comes back a file at a time. Files grow with the total, which keeps their number small.
  std::erase_if(files_, [](const auto& file) { return file.expired(); });
  total_ = BytesOnDisk();
  std::shared_ptr<SpillFile> newest = files_.empty() ? nullptr : files_.back().lock();
  const uint64_t largest = std::min(std::max(16 * kMiB, total_ / 8), limit_ / 8);
  if (newest != nullptr && newest->size < largest) return newest;

  std::string path = directory_ + "/pgbarge-spill-XXXXXX";
  FileDescriptor fd(mkostemp(path.data(), O_CLOEXEC));
  if (!fd.valid() || unlink(path.c_str()) != 0) {
    const int error = errno;
    return FileError(error, absl::StrFormat("cannot create a spill file in \"%s\"", directory_));
  }
  newest = std::make_shared<SpillFile>(SpillFile{.fd = std::move(fd)});
  files_.push_back(newest);
  return newest;
}

absl::Status SpillWriter::Append(SpillFile& file, absl::string_view bytes) {
  if (bytes.size() > limit_ - total_) {
    return WithHint(absl::ResourceExhaustedError(
                        absl::StrFormat("the spill files in \"%s\" have reached their limit of %s",
                                        directory_, FormatByteSize(limit_))),
                    "Raise --spill-limit or --memory-limit. The source still has the changes.");
  }
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file.fd.get(), bytes.data(), bytes.size(), static_cast<off_t>(file.size));
    if (count < 0) {
      const int error = errno;
      return FileError(error,
                       absl::StrFormat("could not write a spill file in \"%s\"", directory_));
    }
    file.size += count;
    total_ += count;
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status SpillWriter::Compress(absl::string_view content, ZSTD_EndDirective directive,
                                   SpillFile& file) {
  ZSTD_inBuffer in = {.src = content.data(), .size = content.size()};
  for (bool done = false; !done;) {
    ZSTD_outBuffer out = {.dst = buffer_.data(), .size = buffer_.size()};
    const size_t unflushed = ZSTD_compressStream2(compressor_.get(), &out, &in, directive);
    CHECK(ZSTD_isError(unflushed) == 0) << ZSTD_getErrorName(unflushed);
    RETURN_IF_ERROR(Append(file, {buffer_.data(), out.pos}));
    done = directive == ZSTD_e_end ? unflushed == 0 : in.pos == in.size;
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> SpillWriter::Write(std::initializer_list<absl::string_view> parts) {
  ASSIGN_OR_RETURN(const std::shared_ptr<SpillFile> file, FileWithRoom());
  const uint64_t offset = file->size;
  ZSTD_CCtx_reset(compressor_.get(), ZSTD_reset_session_only);
  for (const absl::string_view& part : parts) {
    absl::Status status =
        Compress(part, &part + 1 == parts.end() ? ZSTD_e_end : ZSTD_e_continue, *file);
    if (status.ok()) continue;
    if (ftruncate(file->fd.get(), static_cast<off_t>(offset)) == 0) file->size = offset;
    return status;
  }
  return Frame{.file = file, .offset = offset, .size = file->size - offset};
}

}  // namespace pgbarge::spool
