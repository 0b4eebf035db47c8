// libFuzzer target: whatever befalls a spill file, reading gives what was written or DataLoss.
#include <unistd.h>

#include <cstdint>
#include <string>

#include "glog/logging.h"
#include "lib/base/big_endian.h"
#include "lib/spool/spill_file.h"

namespace pgbarge::spool {
namespace {

// The input starts with this many edits, and the rest is content.
constexpr size_t kEdits = 3;
constexpr size_t kEditSize = 4;  // What to do, two bytes for where, and a value.

void Damage(const Frame& frame, absl::string_view edit) {
  const int fd = frame.file->fd.get();
  const auto offset =
      static_cast<off_t>(frame.offset + LoadBigEndian<uint16_t>(&edit[1]) % frame.size);
  const auto kind = static_cast<uint8_t>(edit[0]);
  if (kind == UINT8_MAX) {
    PCHECK(ftruncate(fd, offset) == 0);
  } else {
    const std::string bytes(kind % 16, edit[3]);
    PCHECK(pwrite(fd, bytes.data(), bytes.size(), offset) >= 0);
  }
}

void CheckDamagedFrame(SpillWriter& writer, absl::string_view edits, absl::string_view content) {
  const absl::StatusOr<Frame> frame = writer.Write({content.substr(0, 1), content.substr(1)});
  CHECK(frame.ok()) << frame.status();
  std::string read(content.size(), '\0');
  CHECK(ReadFrame(*frame, absl::MakeSpan(read)).ok() && read == content);

  for (; !edits.empty(); edits.remove_prefix(kEditSize)) Damage(*frame, edits);
  read.assign(read.size(), '\0');
  const absl::Status status = ReadFrame(*frame, absl::MakeSpan(read));
  CHECK(status.ok() ? read == content : absl::IsDataLoss(status)) << status;
}

// The content itself in place of a frame. It may happen to be a valid one.
void CheckForeignFrame(SpillWriter& writer, size_t expected_size, absl::string_view bytes) {
  absl::StatusOr<Frame> frame = writer.Write({""});
  CHECK(frame.ok()) << frame.status();
  PCHECK(pwrite(frame->file->fd.get(), bytes.data(), bytes.size(),
                static_cast<off_t>(frame->offset)) >= 0);
  frame->size = bytes.size();
  std::string read(expected_size, '\0');
  const absl::Status status = ReadFrame(*frame, absl::MakeSpan(read));
  CHECK(status.ok() || absl::IsDataLoss(status)) << status;
}

void CheckInput(absl::string_view input) {
  if (input.size() <= kEdits * kEditSize) return;
  static SpillWriter writer = SpillWriter::Open("/tmp").value();
  const absl::string_view content = input.substr(kEdits * kEditSize);
  CheckDamagedFrame(writer, input.substr(0, kEdits * kEditSize), content);
  CheckForeignFrame(writer, LoadBigEndian<uint16_t>(input.data()), content);
}

}  // namespace
}  // namespace pgbarge::spool

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  pgbarge::spool::CheckInput({reinterpret_cast<const char*>(data), size});
  return 0;
}
