"""Installs what package-lock.json pins for the dashboard's build, as @npm."""

def _npm_packages_impl(ctx):
    for file in ctx.attr.files:
        ctx.file(file.name, ctx.read(file), executable = False)

    # tools/bazel puts the environment's npm first on the PATH.
    result = ctx.execute(["npm", "ci", "--omit=dev"])
    if result.return_code:
        fail("npm ci, which fetches the dashboard's libraries, failed:\n" + result.stderr)
    ctx.file("BUILD.bazel", 'exports_files(["package-lock.json"])\n')

npm_packages = repository_rule(
    implementation = _npm_packages_impl,
    attrs = {"files": attr.label_list(doc = "package.json, its lock file and npm's settings.")},
    doc = "Actions depend on @npm//:package-lock.json, and find node_modules beside it.",
)
