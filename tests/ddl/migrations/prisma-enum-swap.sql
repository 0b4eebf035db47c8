-- Prisma removes a label by making a new enum, casting to it, and swapping the two names.

-- schema
CREATE TYPE "Role" AS ENUM ('USER', 'GUEST', 'ADMIN');
CREATE TABLE "User" (id serial PRIMARY KEY, role "Role" NOT NULL DEFAULT 'USER', roles "Role"[] DEFAULT ARRAY[]::"Role"[]);

-- before
INSERT INTO "User" (role, roles) VALUES ('ADMIN', '{USER}'), ('USER', NULL);

-- changes
BEGIN;
CREATE TYPE "Role_new" AS ENUM ('USER', 'ADMIN');
ALTER TABLE "User" ALTER COLUMN role DROP DEFAULT, ALTER COLUMN roles DROP DEFAULT;
ALTER TABLE "User" ALTER COLUMN role TYPE "Role_new" USING (role::text::"Role_new");
ALTER TABLE "User" ALTER COLUMN roles TYPE "Role_new"[] USING (roles::text::"Role_new"[]);
ALTER TYPE "Role" RENAME TO "Role_old";
ALTER TYPE "Role_new" RENAME TO "Role";
DROP TYPE "Role_old";
ALTER TABLE "User" ALTER COLUMN role SET DEFAULT 'USER';
COMMIT;
INSERT INTO "User" DEFAULT VALUES;
ALTER TYPE "Role" RENAME VALUE 'USER' TO 'MEMBER';
ALTER TABLE "User" ALTER COLUMN role SET DEFAULT 'ADMIN';
ALTER TABLE "User" ALTER COLUMN role TYPE text, ALTER COLUMN role SET DEFAULT 'x';
ALTER TABLE "User" RENAME TO "Person";
ALTER SEQUENCE "User_id_seq" RENAME TO "Person_id_seq";
ALTER TABLE "Person" ALTER COLUMN id DROP DEFAULT;
DROP SEQUENCE "Person_id_seq";
