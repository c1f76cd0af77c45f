"""Presents the version in a pyproject.toml as VERSION, since a rule names its output before it can read a file."""

def _client_version_impl(ctx):
    versions = [line.split('"')[1] for line in ctx.read(ctx.attr.project).splitlines() if line.startswith('version = "')]
    if len(versions) != 1:
        fail("%s must have one line such as: version = \"1.2.3\"" % ctx.attr.project)
    ctx.file("BUILD.bazel")
    ctx.file("version.bzl", "VERSION = %r\n" % versions[0])

client_version = repository_rule(
    implementation = _client_version_impl,
    attrs = {"project": attr.label(allow_single_file = True)},
)
