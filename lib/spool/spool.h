// Temporary storage for received messages: in memory up to a limit, and beyond that in spill files.
#ifndef PGBARGE_LIB_SPOOL_SPOOL_H_
#define PGBARGE_LIB_SPOOL_SPOOL_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/spool/chunk.h"
#include "lib/spool/range.h"
#include "lib/spool/spill_file.h"

namespace pgbarge::spool {

// The memory and the spill files that several Logs share.
//
// A record is a string of bytes. It lasts as long as some Range holds it, and never outlives the
// process. A Spool and its Logs belong to one thread. The Ranges taken from them may go to others.
class Spool {
 public:
  // An empty `directory` means $TMPDIR, or else /tmp.
  static absl::StatusOr<Spool> Open(uint64_t memory_limit, std::string directory,
                                    uint64_t spill_limit = kNoLimit);

  // Spills the oldest records until memory is within the limit. Appending does not, so call this
  // often. Nothing is lost when it fails. After ResourceExhausted, append no more until it
  // succeeds, which it may once some records have gone.
  absl::Status SpillExcess();

  uint64_t memory_used() const { return memory_->used(); }
  uint64_t spilled_bytes() const { return writer_.BytesOnDisk(); }

 private:
  friend class Log;

  Spool(uint64_t memory_limit, SpillWriter writer);
  void AllowSpilling(const std::shared_ptr<Chunk>& chunk);

  uint64_t memory_limit_;
  std::shared_ptr<Memory> memory_;
  SpillWriter writer_;
  std::deque<std::weak_ptr<Chunk>> spillable_;  // Oldest first.
};

// An append-only sequence of records in a Spool, which must outlive it.
class Log {
 public:
  explicit Log(Spool& spool) : spool_(spool) {}

  // Adds one record: `head` followed by `body`. One larger than the limit goes straight to disk.
  void Append(absl::string_view head, absl::string_view body = {});
  // Bytes ever appended, framing included.
  uint64_t size() const { return size_; }
  // Returns the records appended since the last call.
  Range TakeAppended();

 private:
  void CutTail();
  void CloseTail();

  Spool& spool_;
  Range uncut_;
  std::shared_ptr<Chunk> tail_;
  size_t tail_offset_ = 0;  // The tail's bytes before this are in some Range already.
  uint64_t size_ = 0;
};

}  // namespace pgbarge::spool

#endif  // PGBARGE_LIB_SPOOL_SPOOL_H_
