// One result of a check of the servers, as `pgbarge check`, `status` and `cutover` print it.
#ifndef PGBARGE_LIB_SOURCE_FINDING_H_
#define PGBARGE_LIB_SOURCE_FINDING_H_

#include <string>

namespace pgbarge::source {

struct Finding {
  enum class Severity { kBlocker, kWarning, kNote };  // Only Check() gives notes.

  Severity severity = Severity::kBlocker;
  // The finding's kind, such as "keyless_table". Unlike the texts, it never changes.
  std::string name;
  std::string object;  // The table, setting or other thing that it is about.
  std::string message;
  std::string fix;
};

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_FINDING_H_
