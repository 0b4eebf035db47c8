#include "lib/signals/signals.h"

#include <csignal>
#include <thread>

namespace pgbarge {

std::stop_token StopOnSignal(std::function<bool()> on_hangup) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup = {};
  // Under nohup it stays ignored.
  if (on_hangup && sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source stop;
  std::thread([signals, stop, on_hangup = std::move(on_hangup)] {
    int received = 0;
    while (sigwait(&signals, &received) == 0 && received == SIGHUP && !on_hangup()) {
    }
    stop.request_stop();
  }).detach();
  return stop.get_token();
}

}  // namespace pgbarge
