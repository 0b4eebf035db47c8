#include "lib/tablesync/rehearsal.h"

#include <optional>

namespace pgbarge::tablesync {
namespace {

// Returns `step` and what it needs, without what `round` has. Nothing, if that cannot be tried.
std::optional<std::set<size_t>> MissingFor(const SchemaPlan& plan, size_t step,
                                           const std::set<size_t>& round, size_t room) {
  std::set<size_t> missing;
  for (std::vector<size_t> unvisited = {step}; !unvisited.empty();) {
    const size_t next = unvisited.back();
    unvisited.pop_back();
    if (round.contains(next) || !missing.insert(next).second) continue;
    if (plan.needs[next].has_existing_table || missing.size() > room) return std::nullopt;
    unvisited.insert(unvisited.end(), plan.needs[next].steps.begin(), plan.needs[next].steps.end());
  }
  return missing;
}

}  // namespace

std::vector<std::set<size_t>> PlanRounds(const SchemaPlan& plan, size_t room, Rehearsal rehearsal) {
  std::vector<std::set<size_t>> rounds(1);
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const bool is_first_full = rounds.size() > 1 || rounds.back().size() == room;
    if (is_first_full && rehearsal == Rehearsal::kBeforeCopy &&
        plan.steps[step].stage <= state::Stage::kIndexes) {
      continue;
    }
    std::optional<std::set<size_t>> missing = MissingFor(plan, step, rounds.back(), room);
    if (missing && rounds.back().size() + missing->size() > room) {
      missing = MissingFor(plan, step, {}, room);
      if (missing) rounds.emplace_back();
    }
    if (missing) rounds.back().merge(*missing);
  }
  return rounds;
}

}  // namespace pgbarge::tablesync
