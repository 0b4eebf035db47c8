#include "lib/signals/signals.h"

#include <csignal>
#include <thread>

namespace pgbarge {

std::stop_token StopOnSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source stop;
  std::thread([signals, stop] {
    int received = 0;
    sigwait(&signals, &received);
    stop.request_stop();
  }).detach();
  return stop.get_token();
}

}  // namespace pgbarge
