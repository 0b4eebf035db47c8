#include "lib/catalog/constraints.h"

#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

// One row for each term. A partition's index counts unless it is part of one that is listed.
// B-tree strategy 3 is equality. A domain over an enum has no operators of its own, hence the cast.
// An index whose concurrent build has failed is still enforced. OFFSET 0 makes each join a lookup:
// the planner may otherwise scan a catalog for each table.
constexpr const char* kTermsSql = R"(
    SELECT root, position, i.indimmediate, index.relname,
           CASE WHEN m.relkind <> 'p' THEN 'ONLY ' ELSE '' END || m.oid::regclass::text,
           concat_ws(' AND ', 'true', pg_get_expr(i.indpred, m.oid),
                     CASE WHEN m.oid <> root THEN pg_get_partition_constraintdef(m.oid) END),
           (to_jsonb(i) ->> 'indnullsnotdistinct')::bool,
           concat('(', coalesce(quote_ident(a.attname),
                                pg_get_indexdef(i.indexrelid, position + 1, false)), ')', (
               WITH RECURSIVE types (oid) AS (
                   SELECT a.atttypid
                   UNION SELECT (SELECT typbasetype FROM pg_type WHERE oid = types.oid) FROM types)
               SELECT '::' || oid::regtype FROM types
               WHERE (SELECT typtype FROM pg_type WHERE oid = types.oid) = 'e')),
           (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator
            WHERE oid = coalesce(
                (SELECT conexclop[position + 1] FROM pg_constraint
                 WHERE conrelid = m.oid AND conindid = i.indexrelid AND conexclop IS NOT NULL),
                (SELECT amopopr FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily
                 WHERE c.oid = i.indclass[position] AND amopstrategy = 3
                   AND amoplefttype = opcintype AND amoprighttype = opcintype))),
           (SELECT format('COLLATE %s.%I', collnamespace::regnamespace, collname)
            FROM pg_collation WHERE oid = i.indcollation[position]),
           i.indexrelid
    FROM unnest($1::oid[]) root
    CROSS JOIN LATERAL (
        SELECT root UNION SELECT relid FROM pg_class c, pg_partition_tree(c.oid)
        WHERE c.oid = root AND c.relkind = 'p') tree (oid)
    CROSS JOIN LATERAL (SELECT oid, relkind FROM pg_class WHERE oid = tree.oid OFFSET 0) m
    JOIN LATERAL (SELECT * FROM pg_index WHERE indrelid = m.oid OFFSET 0) i
      ON (i.indisunique OR i.indisexclusion) AND (i.indisvalid OR i.indisready AND m.relkind <> 'p')
    JOIN LATERAL (SELECT relname, relispartition FROM pg_class WHERE oid = i.indexrelid OFFSET 0)
      index ON m.oid = root OR NOT index.relispartition
    CROSS JOIN generate_series(0, i.indnkeyatts - 1) position
    LEFT JOIN LATERAL (SELECT attname, atttypid FROM pg_attribute
                       WHERE attrelid = m.oid AND attnum = i.indkey[position] OFFSET 0) a ON true
    ORDER BY root, i.indexrelid, position)";

// One row for each column that an index reads, in its terms or its condition.
constexpr const char* kReadColumnsSql = R"(
    SELECT indexrelid, attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indexrelid = ANY ($1::oid[]) AND (attnum = ANY (indkey[0:indnkeyatts - 1]) OR (
        attnum <> ALL (indkey[indnkeyatts:]) AND attnum IN (
            SELECT refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = indexrelid
              AND refobjid = indrelid))))";

// The catalog shows what an expression calls only in its parse tree.
constexpr const char* kComputedSql = R"(
    SELECT attrelid, attname, pg_get_expr(tree, attrelid), attidentity <> '' OR EXISTS (
        SELECT FROM regexp_matches(tree::text, ':(?:op)?funcid (\d+)', 'g') call
        WHERE (SELECT provolatile FROM pg_proc WHERE oid = call[1]::oid) = 'v')
    FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    JOIN pg_type type ON type.oid = atttypid
    CROSS JOIN LATERAL (SELECT coalesce(adbin, typdefaultbin)) initial (tree)
    WHERE attrelid = ANY ($1::oid[]) AND (tree IS NOT NULL OR attidentity <> ''))";

}  // namespace

absl::StatusOr<std::map<Oid, Constraints>> DescribeConstraints(pg::Connection& connection,
                                                               const std::vector<Oid>& tables) {
  std::map<Oid, Constraints> described;
  for (const Oid table : tables) described.try_emplace(table);
  const std::string oids = pg::ArrayLiteral(std::set<Oid>(tables.begin(), tables.end()));

  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   connection.QueryAll({{kTermsSql, {oids}}, {kComputedSql, {oids}}}));
  const pg::Result& terms = results[0];

  ASSIGN_OR_RETURN(const pg::Result read,
                   connection.Query(kReadColumnsSql, {pg::ArrayLiteral(terms.ObjectIds(10))}));
  std::map<Oid, std::vector<std::string>> columns;
  for (const pg::Row row : read.rows()) columns[row.ObjectId(0)].push_back(row.Text(1));

  for (const pg::Row row : terms.rows()) {
    Constraints& table = described[row.ObjectId(0)];
    std::vector<Constraint>& list = row.Bool(2) ? table.immediate : table.deferrable;
    if (row.Int(1) == 0) {
      list.push_back({.name = row.Text(3),
                      .table_sql = row.Text(4),
                      .condition_sql = row.Text(5),
                      .nulls_not_distinct = row.Bool(6),
                      .columns = columns[row.ObjectId(10)]});
    }
    list.back().terms.push_back(
        {.expression_sql = row.Text(7), .operator_sql = row.Text(8), .collate_sql = row.Text(9)});
  }
  for (const pg::Row row : results[1].rows()) {
    Constraints& table = described[row.ObjectId(0)];
    if (row.Bool(3)) {
      table.volatile_defaults.insert(row.Text(1));
    } else {
      table.computed_sql[row.Text(1)] = row.Text(2);
    }
  }
  return described;
}

}  // namespace pgbarge::catalog
