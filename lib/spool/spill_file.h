// Spill files: zstd frames, each with its checksum, back to back.
//
// A file is unlinked as soon as it is made and only its owner could have opened it, so it vanishes
// with its last Frame or with the process. Where each frame lies is known only in memory.
#ifndef PGBARGE_LIB_SPOOL_SPILL_FILE_H_
#define PGBARGE_LIB_SPOOL_SPILL_FILE_H_

#include <zstd.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "lib/base/file_descriptor.h"

namespace pgbarge::spool {

inline constexpr uint64_t kNoLimit = UINT64_MAX;

struct SpillFile {
  FileDescriptor fd;
  uint64_t size = 0;  // For the writing thread only.
};

// The location of one zstd frame in a spill file. It keeps the file open.
struct Frame {
  std::shared_ptr<const SpillFile> file;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Fills `content` with exactly what was written, or returns DataLoss. Safe on any thread.
absl::Status ReadFrame(const Frame& frame, absl::Span<char> content);

// Compresses data into spill files. For one thread at a time.
class SpillWriter {
 public:
  // Fails now, rather than at the first spill, if no file can be made in `directory`.
  // The files together never exceed `limit` bytes.
  static absl::StatusOr<SpillWriter> Open(std::string directory, uint64_t limit = kNoLimit);

  // Writes `parts`, one after the other, as one frame. ResourceExhausted at the limit or on a full
  // disk; it may work again once other frames have gone.
  absl::StatusOr<Frame> Write(std::initializer_list<absl::string_view> parts);

  uint64_t BytesOnDisk() const;

 private:
  SpillWriter(std::string directory, uint64_t limit);
  absl::StatusOr<std::shared_ptr<SpillFile>> FileWithRoom();
  absl::Status Compress(absl::string_view content, ZSTD_EndDirective directive, SpillFile& file);
  absl::Status Append(SpillFile& file, absl::string_view bytes);

  std::string directory_;
  uint64_t limit_;
  uint64_t total_ = 0;                           // Of all files, as of the last write.
  std::vector<std::weak_ptr<SpillFile>> files_;  // Oldest first.
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> compressor_;
  std::vector<char> buffer_;
};

}  // namespace pgbarge::spool

#endif  // PGBARGE_LIB_SPOOL_SPILL_FILE_H_
