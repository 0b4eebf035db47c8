// The SQL in formats/, which the build turns into these strings.
#ifndef PGBARGE_LIB_OUTBOX_DB_FORMATS_H_
#define PGBARGE_LIB_OUTBOX_DB_FORMATS_H_

namespace pgbarge::outbox {

const char* Format1();

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_FORMATS_H_
