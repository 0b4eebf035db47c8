// The SQL scripts that create schema pgbarge_outbox. The build generates these functions from the
// files in formats/.
#ifndef PGBARGE_LIB_OUTBOX_DB_FORMATS_H_
#define PGBARGE_LIB_OUTBOX_DB_FORMATS_H_

namespace pgbarge::outbox {

const char* Format1();
const char* Format2();

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_FORMATS_H_
