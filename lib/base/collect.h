// Makes a vector or set out of one property of each element of a container.
#ifndef PGBARGE_LIB_BASE_COLLECT_H_
#define PGBARGE_LIB_BASE_COLLECT_H_

#include <functional>
#include <set>
#include <type_traits>
#include <vector>

namespace pgbarge {

// Returns `projection` of each of `items`, in order. `projection` is a function of one item, or a
// pointer to a member, as in Collect(tables, &Table::name).
template <typename Container, typename Projection>
auto Collect(const Container& items, const Projection& projection) {
  std::vector<std::decay_t<std::invoke_result_t<Projection, typename Container::const_reference>>>
      values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(std::invoke(projection, item));
  return values;
}

// Returns `projection` of each of `items` as a set.
template <typename Container, typename Projection>
auto CollectSet(const Container& items, const Projection& projection) {
  const auto values = Collect(items, projection);
  return std::set(values.begin(), values.end());
}

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_COLLECT_H_
