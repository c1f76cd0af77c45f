"""clang-tidy as an aspect: one cached action per source file. tools/lint runs it."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "use_cpp_toolchain")
load(":cc.bzl", "TUNINGS")
load(":compiler_flags.bzl", "compiler_flags")

def _check(ctx, source, context, flags):
    stamp = ctx.actions.declare_file("_tidy/%s/%s.passed" % (ctx.label.name, source.path))
    ctx.actions.run_shell(
        command = 'touch "$1" && shift && exec "$@"',
        arguments = [
            stamp.path,
            ctx.file._program.path,
            "--quiet",
            "--config-file=" + ctx.file._config.path,
            source.path,
            "--",
        ] + flags,
        inputs = depset([source, ctx.file._config] + ctx.files._outlines, transitive = [context.headers]),
        tools = [ctx.file._program],
        outputs = [stamp],
        use_default_shell_env = True,
        mnemonic = "ClangTidy",
        progress_message = "Tidying " + source.short_path,
    )
    return stamp

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind not in ("cc_binary", "cc_library", "cc_test") or "generated" in ctx.rule.attr.tags:
        return []
    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        library[CcInfo].compilation_context
        for library in [target] + getattr(ctx.rule.attr, "implementation_deps", [])
    ])
    flags = compiler_flags(ctx, context, ctx.rule.attr.copts, ctx.rule.attr.local_defines)

    # Several checks walk every body that they are shown, the libraries' too. The compiler's own
    # warnings need those bodies, and are left to the build.
    flags = [flag.replace(".pch", "_outline.pch") for flag in flags] + ["-w"]

    # A header is checked with each file that includes it.
    stamps = [
        _check(ctx, source, context, flags)
        for source in ctx.rule.files.srcs
        if source.is_source and source.extension == "cc"
    ]
    return [OutputGroupInfo(tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_outlines": attr.label_list(default = ["//tools/precompiled:%s_outline" % name for name in TUNINGS]),
        "_program": attr.label(default = "@env//:bin/clang-tidy", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
