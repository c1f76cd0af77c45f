"""A tar.gz of programs that runs without the build environment."""

def _archive_impl(ctx):
    status = ctx.file.status or ctx.info_file
    arguments = ctx.actions.args()
    arguments.add("--output", ctx.outputs.out)
    arguments.add("--status", status)
    arguments.add_all(ctx.files.programs, before_each = "--program")
    for target, name in ctx.attr.files.items():
        arguments.add_all("--file", [target.files.to_list()[0], name])
    ctx.actions.run_shell(
        # From PATH, where Python has the prefix that the libraries were installed with.
        command = 'exec python -B -m deploy.archive.main "$@"',
        arguments = [arguments],
        inputs = [status] + ctx.files.programs + ctx.files.files + ctx.files._sources,
        outputs = [ctx.outputs.out],
        use_default_shell_env = True,
        mnemonic = "Archive",
        progress_message = "Packing %{output}",
        # Each commit would otherwise leave an archive in the disk cache.
        execution_requirements = {"no-cache": ""},
    )

archive = rule(
    implementation = _archive_impl,
    attrs = {
        "files": attr.label_keyed_string_dict(allow_files = True, doc = "Where each file goes."),
        "out": attr.output(mandatory = True),
        "programs": attr.label_list(allow_files = True, doc = "These go in bin, and their libraries in lib."),
        "status": attr.label(allow_single_file = True, doc = "Stands in for tools/workspace-status."),
        "_sources": attr.label(default = "//deploy/archive"),
    },
)
