"""Rules that compile all the source files of a folder as one translation unit.

A source file is short beside the headers that it includes, so parsing those once for each folder
makes the build several times as fast. In return, the private names of a folder's files must differ.
"""

def _join(name, srcs, testonly = False):
    # The #line directives keep diagnostics, __FILE__ and log lines pointing at the real files.
    native.genrule(
        name = name + "_joined",
        testonly = testonly,
        srcs = srcs,
        outs = [name + "_joined.cc"],
        cmd = """for f in $(SRCS); do echo "#line 1 \\"$$f\\""; cat "$$f"; done >$@""",
        visibility = ["//visibility:private"],
    )
    return [name + "_joined.cc"]

def folder_library(name, srcs = None, hdrs = None, testonly = False, **attributes):
    """A cc_library, by default of the whole folder but for its tests and fuzzers.

    Args:
      name: the library's name.
      srcs: the .cc files.
      hdrs: the headers.
      testonly: whether only tests may depend on it.
      **attributes: passed to cc_library.
    """
    if srcs == None:
        srcs = native.glob(["*.cc"], exclude = ["*_test.cc", "*_fuzzer.cc", "main.cc"])
    if hdrs == None:
        hdrs = native.glob(["*.h"], exclude = ["testing.h"])
    native.cc_library(
        name = name,
        testonly = testonly,
        srcs = _join(name, srcs, testonly),
        hdrs = hdrs,
        **attributes
    )

def unit_tests(name, deps, data = []):
    """One test program of the folder's *_test.cc files, which need no server."""
    native.cc_test(
        name = name,
        size = "medium",
        srcs = _join(name, native.glob(["*_test.cc"]), testonly = True) +
               native.glob(["testing.h"], allow_empty = True),
        copts = ["-O0"],
        data = data,
        deps = deps + ["//lib/base:testing"],
    )

def server_tests(name, deps = [], data = [], data_by_test = {}, version_dependent = []):
    """A test target for each *_test.cc file of the folder, all of which run one program.

    Each target is a process with its own clusters, and Bazel caches its result by itself.

    Args:
      name: the program's name.
      deps: libraries beyond the harness.
      data: files that the program needs for any test.
      data_by_test: more files, by the name of the test target that reads them.
      version_dependent: the targets that get the tag "versions", for `tools/dev across`.
    """
    srcs = native.glob(["*_test.cc"])
    native.cc_binary(
        name = name,
        testonly = True,
        srcs = _join(name, srcs, testonly = True),
        data = data,
        deps = deps + ["//tests/harness", "//tests/harness:main"],
    )
    for source in srcs:
        test = source[:-len(".cc")]
        native.sh_test(
            name = test,
            timeout = "long",
            srcs = [name],
            args = [native.package_name() + "/" + source],
            data = data_by_test.get(test, []),
            tags = ["versions"] if test in version_dependent else [],
        )
