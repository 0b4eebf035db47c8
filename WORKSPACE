workspace(name = "pgbarge")

load("//third_party:dependencies.bzl", "pgbarge_dependencies")

pgbarge_dependencies()

# Bazel would download the next four. These copies keep the build offline.

local_repository(
    name = "bazel_skylib",
    path = "/usr/share/bazel/tools/skylib",
)

local_repository(
    name = "rules_java",
    path = "/usr/share/bazel/rules/java",
)

local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

local_repository(
    name = "remote_coverage_tools",
    path = "third_party/remote_coverage_tools",
)
