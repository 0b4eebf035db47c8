"""A rule that gathers libraries for programs that are built without Bazel."""

def _static_archive_impl(ctx):
    libraries = [dep[CcInfo] for dep in ctx.attr.deps]
    inputs = cc_common.merge_cc_infos(cc_infos = libraries).linking_context.linker_inputs
    objects = [file for each in inputs.to_list() for lib in each.libraries for file in lib.objects]
    archive = ctx.actions.declare_file("lib" + ctx.label.name + ".a")
    ctx.actions.run_shell(
        inputs = objects,
        outputs = [archive],
        arguments = [archive.path] + [file.path for file in objects],
        command = 'ar qcsD "$@"',
        use_default_shell_env = True,
    )

    headers = [file for lib in libraries for file in lib.compilation_context.direct_public_headers]
    listing = ctx.actions.declare_file(ctx.label.name + ".headers")
    ctx.actions.write(listing, "".join([file.path + "\n" for file in headers]))
    return [DefaultInfo(files = depset([archive, listing]))]

static_archive = rule(
    doc = "Makes libNAME.a of `deps` and all that they need, and lists their headers in NAME.headers.",
    implementation = _static_archive_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)
