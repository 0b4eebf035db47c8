-- Guards against: Work tables were named after the user's table, the names were cut to
-- 63 bytes, and two tables' rows were mixed.
-- Right: each table holds only its own letter: 2,000 rows of 'A', 2,000 of 'B'.

-- schema
CREATE TABLE quarterly_reconciliation_of_outstanding_supplier_invoices_parta (id int PRIMARY KEY, mark text);
CREATE TABLE quarterly_reconciliation_of_outstanding_supplier_invoices_partb (id int PRIMARY KEY, mark text);

-- before
INSERT INTO quarterly_reconciliation_of_outstanding_supplier_invoices_parta SELECT generate_series(1, 3000), 'a';
INSERT INTO quarterly_reconciliation_of_outstanding_supplier_invoices_partb SELECT generate_series(1, 3000), 'b';

-- changes
BEGIN;
UPDATE quarterly_reconciliation_of_outstanding_supplier_invoices_parta SET mark = 'A';
UPDATE quarterly_reconciliation_of_outstanding_supplier_invoices_partb SET mark = 'B';
DELETE FROM quarterly_reconciliation_of_outstanding_supplier_invoices_parta WHERE id <= 1000;
DELETE FROM quarterly_reconciliation_of_outstanding_supplier_invoices_partb WHERE id > 2000;
COMMIT;
