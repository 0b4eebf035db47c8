-- Guards against: Names were wrapped in quotes without doubling the quotes inside
-- them.
-- Right: rows 1 and 3; row 1 has "Name" Z and name a.

-- schema
CREATE SCHEMA "Back.Office";
CREATE TYPE "Back.Office"."On/Off" AS ENUM ('on', 'it''s off');
CREATE TABLE "Back.Office"."12"" Vinyl" ("order" int PRIMARY KEY, "Name" text, name text,
    "50% $1" "Back.Office"."On/Off", U&"two\000Alines" int);

-- before
INSERT INTO "Back.Office"."12"" Vinyl" VALUES (1,'A','a','on',1), (2,'B','b','on',2);

-- changes
INSERT INTO "Back.Office"."12"" Vinyl" VALUES (3,'C','c','it''s off',3);
UPDATE "Back.Office"."12"" Vinyl" SET "Name" = 'Z' WHERE "order" = 1;
DELETE FROM "Back.Office"."12"" Vinyl" WHERE "order" = 2;
