// Runs pgbarge outbox on an outbox for tests.
#ifndef PGBARGE_TESTS_OUTBOX_COMMAND_FIXTURE_H_
#define PGBARGE_TESTS_OUTBOX_COMMAND_FIXTURE_H_

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/outbox/fixture.h"

namespace pgbarge::test {

class OutboxCommandTest : public OutboxTest {
 protected:
  OutboxCommandTest() { std::filesystem::create_directory(scratch); }

  Flags Command(const std::string& name, const Flags& flags = {}) const {
    return With({"outbox", name, "--database", database.Uri()}, flags);
  }
  Flags Dispatch(const Flags& flags) const {
    return Command("dispatch", With({"--subscription=billing", "--topic=orders"}, flags));
  }
  std::string Run(const Flags& command, int exit_code = 0) const {
    return Program(command, {"DIR=" + scratch}).Wait(exit_code);
  }

  std::string PublishFile(const std::string& text, int exit_code, const Flags& flags = {}) const {
    const FileDescriptor file(memfd_create("input", MFD_CLOEXEC));
    EXPECT_EQ(pwrite(file.get(), text.data(), text.size(), 0), text.size());
    return Program(kPgbarge, Command("publish", With({"--topic=orders"}, flags)), {}, file.get())
        .Wait(exit_code);
  }

  std::string Log() {
    return database.Sql("SELECT string_agg(payload, '|' ORDER BY id) FROM pgbarge_outbox.event");
  }
  std::string File(const std::string& name) const {
    std::ifstream file(scratch + "/" + name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::string scratch = database.cluster().directory() + "/" + database.name();
};

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_OUTBOX_COMMAND_FIXTURE_H_
