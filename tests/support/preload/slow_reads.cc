// A library for LD_PRELOAD. It delays each read that a PostgreSQL server makes of a data file, for
// as long as there is a file "slow_reads" in the server's data directory. See ../slow_disk.h.
#include <dlfcn.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <unistd.h>

#include <ctime>

namespace {

// Waits if it should, and then calls the C library's function of that name.
template <typename... Arguments>
ssize_t Delayed(void* original, Arguments... arguments) {
  constexpr timespec kDelay = {.tv_sec = 0, .tv_nsec = 500'000};
  if (access("slow_reads", F_OK) == 0) nanosleep(&kDelay, nullptr);
  return reinterpret_cast<ssize_t (*)(Arguments...)>(original)(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pread(int fd, void* bytes, size_t size, off_t offset) {
  static void* const original = dlsym(RTLD_NEXT, "pread");
  return Delayed(original, fd, bytes, size, offset);
}

extern "C" ssize_t preadv(int fd, const iovec* parts, int count, off_t offset) {
  static void* const original = dlsym(RTLD_NEXT, "preadv");
  return Delayed(original, fd, parts, count, offset);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
