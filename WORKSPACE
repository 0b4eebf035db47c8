workspace(name = "pgbarge")

load("//third_party:dependencies.bzl", "pgbarge_dependencies")

pgbarge_dependencies()
