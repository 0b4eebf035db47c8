// Copies a database, and follows it until Ctrl-C: bazel run //examples:replicate -- SOURCE TARGET
#include <iostream>

#include "lib/replicator/replicator.h"
#include "lib/signals/signals.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: replicate SOURCE TARGET\n";
    return 2;
  }
  const auto summary = pgbarge::replicator::Replicate({.source = argv[1], .target = argv[2]},
                                                      pgbarge::StopOnSignal());
  if (!summary.ok()) {
    std::cerr << summary.status().message() << "\n";
    return 1;
  }
  std::cout << "applied " << summary->changes << " change(s), up to " << summary->position << "\n";
  return 0;
}
