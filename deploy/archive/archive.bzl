"""Programs that run without the build environment, in a tar.gz or in a wheel."""

load("@client_version//:version.bzl", "VERSION")

# The sysroot of tools/environment.yml. //tests/deploy:wheel_test holds the files to it.
_WHEEL_TAG = "py3-none-manylinux_2_34_x86_64"

_ATTRS = {
    "files": attr.label_keyed_string_dict(allow_files = True, doc = "Where each file goes."),
    "out": attr.output(mandatory = True),
    "programs": attr.label_list(allow_files = True, doc = "Their libraries go with them."),
    "status": attr.label(allow_single_file = True, doc = "Stands in for tools/workspace-status."),
    "_sources": attr.label(default = "//deploy/archive"),
}

def _pack(ctx, module, arguments, inputs):
    status = ctx.file.status or ctx.info_file
    arguments.add("--output", ctx.outputs.out)
    arguments.add("--status", status)
    arguments.add_all(ctx.files.programs, before_each = "--program")
    for target, name in ctx.attr.files.items():
        arguments.add_all("--file", [target.files.to_list()[0], name])
    ctx.actions.run_shell(
        # From PATH, where Python has the prefix that the libraries were installed with.
        command = 'exec python -B -m deploy.archive.%s "$@"' % module,
        arguments = [arguments],
        inputs = [status] + inputs + ctx.files.programs + ctx.files.files + ctx.files._sources,
        outputs = [ctx.outputs.out],
        use_default_shell_env = True,
        mnemonic = "Archive",
        progress_message = "Packing %{output}",
        # Each commit would otherwise leave an archive in the disk cache.
        execution_requirements = {"no-cache": ""},
    )

def _archive_impl(ctx):
    _pack(ctx, "main", ctx.actions.args(), [])

archive = rule(implementation = _archive_impl, attrs = _ATTRS)

def _wheel_impl(ctx):
    arguments = ctx.actions.args()
    arguments.add("--project", ctx.file._project)
    arguments.add_all(ctx.files._client, before_each = "--source")
    arguments.add("--tag", _WHEEL_TAG)
    _pack(ctx, "wheel", arguments, [ctx.file._project] + ctx.files._client)

_wheel = rule(
    implementation = _wheel_impl,
    attrs = _ATTRS | {
        "_client": attr.label(default = "//client/python:package"),
        "_project": attr.label(default = "//client/python:pyproject.toml", allow_single_file = True),
    },
)

def wheel(name, licenses, folder = "", **kwargs):
    """The Python client and programs, under the file name that pip requires.

    Args:
      name: the target's name.
      licenses: licences other than those of the libraries, each with its name in the wheel.
      folder: goes before the file's name.
      **kwargs: `programs` and `status` as for `archive`, and common attributes.
    """
    out = "%sstepscope-%s-%s.whl" % (folder, VERSION, _WHEEL_TAG)
    _wheel(name = name, out = out, files = licenses, **kwargs)
