#include "lib/spool/spill_file.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <deque>

#include "absl/strings/str_cat.h"
#include "lib/base/testing.h"

namespace pgbarge::spool {
namespace {

class SpillFileTest : public ::testing::Test {
 protected:
  SpillFileTest() {
    for (int i = 0; i < 200; ++i) absl::StrAppend(&content_, "row ", i * i, "\n");
  }

  absl::StatusOr<std::string> Read(const Frame& frame) const {
    std::string bytes(content_.size(), '\0');
    if (absl::Status status = ReadFrame(frame, absl::MakeSpan(bytes)); !status.ok()) return status;
    return bytes;
  }

  std::string content_;
  SpillWriter writer_ = Must(SpillWriter::Open(::testing::TempDir()));
};

TEST_F(SpillFileTest, FramesAreCompressedAndReadBackInAnyOrder) {
  const Frame first = Must(writer_.Write({content_}));
  const Frame second = Must(writer_.Write({"x", std::string(content_.size() - 1, 'x')}));
  EXPECT_LT(second.size, content_.size() / 10);
  EXPECT_EQ(Must(Read(second)), std::string(content_.size(), 'x'));
  EXPECT_EQ(Must(Read(first)), content_);
}

TEST_F(SpillFileTest, FileHasNoNameAndIsPrivate) {
  const Frame frame = Must(writer_.Write({content_}));
  struct stat info = {};
  ASSERT_EQ(fstat(frame.file->fd.get(), &info), 0);
  EXPECT_EQ(info.st_nlink, 0U);
  EXPECT_EQ(info.st_mode & 0777, 0600U);
}

TEST_F(SpillFileTest, EveryTruncationIsDataLoss) {
  const Frame frame = Must(writer_.Write({content_}));
  for (auto size = static_cast<off_t>(frame.size) - 1; size >= 0; --size) {
    ASSERT_EQ(ftruncate(frame.file->fd.get(), size), 0);
    EXPECT_TRUE(absl::IsDataLoss(Read(frame).status())) << size;
  }
}

TEST_F(SpillFileTest, EveryDamagedByteIsDataLoss) {
  const Frame frame = Must(writer_.Write({content_}));
  const auto flip = [&](off_t offset) {
    char byte = 0;
    ASSERT_EQ(pread(frame.file->fd.get(), &byte, 1, offset), 1);
    byte = static_cast<char>(~byte);
    ASSERT_EQ(pwrite(frame.file->fd.get(), &byte, 1, offset), 1);
  };
  for (off_t offset = 0; offset < static_cast<off_t>(frame.size); ++offset) {
    flip(offset);
    EXPECT_TRUE(absl::IsDataLoss(Read(frame).status())) << offset;
    flip(offset);
  }
  EXPECT_EQ(Must(Read(frame)), content_);
}

TEST_F(SpillFileTest, FrameThatHasLostItsChecksumIsDataLoss) {
  const Frame frame = Must(writer_.Write({content_}));
  const int fd = frame.file->fd.get();
  char flags = 0;
  ASSERT_EQ(pread(fd, &flags, 1, 4), 1);
  flags ^= 0x04;
  ASSERT_EQ(pwrite(fd, &flags, 1, 4), 1);
  ASSERT_EQ(ftruncate(fd, static_cast<off_t>(frame.size - 4)), 0);
  EXPECT_TRUE(absl::IsDataLoss(Read(frame).status()));
}

TEST_F(SpillFileTest, FailedWriteSparesEarlierFrames) {
  const Frame frame = Must(writer_.Write({content_}));
  rlimit before = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit tight = {.rlim_cur = frame.size + 10, .rlim_max = before.rlim_max};
  ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const absl::Status status = writer_.Write({content_}).status();
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);

  EXPECT_THAT(status, StatusIs(absl::StatusCode::kResourceExhausted, "could not write a spill"));
  EXPECT_EQ(Must(Read(frame)), content_);
  EXPECT_EQ(Must(Read(Must(writer_.Write({content_})))), content_);
}

TEST_F(SpillFileTest, LimitHoldsAndSpaceComesBack) {
  const uint64_t frame_size = Must(writer_.Write({content_})).size;
  SpillWriter limited = Must(SpillWriter::Open(::testing::TempDir(), 40 * frame_size + 1));
  std::deque<Frame> frames(40);
  for (Frame& frame : frames) frame = Must(limited.Write({content_}));
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_THAT(limited.Write({content_}).status(),
                StatusIs(absl::StatusCode::kResourceExhausted, "--spill-limit"));
  }
  frames.erase(frames.begin(), frames.begin() + 10);
  for (int i = 0; i < 5; ++i) frames.push_back(Must(limited.Write({content_})));
  for (const Frame& frame : frames) EXPECT_EQ(Must(Read(frame)), content_);
}

TEST(SpillWriterTest, NamesADirectoryThatItCannotUse) {
  EXPECT_THAT(SpillWriter::Open("/no/such/place").status(),
              StatusIs(absl::StatusCode::kFailedPrecondition, "\"/no/such/place\""));
}

}  // namespace
}  // namespace pgbarge::spool
