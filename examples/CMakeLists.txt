# Builds the examples against an installed pgbarge. For a prefix, pass -DCMAKE_PREFIX_PATH=PREFIX.
cmake_minimum_required(VERSION 3.18)
project(pgbarge_examples CXX)

find_package(pgbarge REQUIRED COMPONENTS sinks)

foreach(example outbox print_changes replicate sqlite_copy stream_to)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} pgbarge::pgbarge)
endforeach()
target_link_libraries(sqlite_copy sqlite3)
target_link_libraries(stream_to pgbarge::sinks)
