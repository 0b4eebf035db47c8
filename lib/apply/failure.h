#ifndef PGBARGE_LIB_APPLY_FAILURE_H_
#define PGBARGE_LIB_APPLY_FAILURE_H_

#include <string>

#include "absl/status/status.h"
#include "lib/apply/operation.h"

namespace pgbarge::apply {

// Tells the operator why the target rejected `operation` with `error`. AlreadyExists for a conflict
// with a row on the target, and NeedsText for a value that it could not read in binary.
absl::Status ExplainFailure(const Operation& operation, const std::string& key,
                            const absl::Status& error);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_FAILURE_H_
