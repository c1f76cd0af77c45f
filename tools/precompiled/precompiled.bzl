"""A precompiled header, which the native C++ rules cannot make."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("//tools:compiler_flags.bzl", "compiler_flags")

def _precompiled_header_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".pch")
    context = ctx.attr._protobuf[CcInfo].compilation_context
    flags = compiler_flags(ctx, context, ctx.attr.copts)

    # From standard input, or it would record the header's path in this sandbox.
    ctx.actions.run_shell(
        command = 'exec "${@:2}" <"$1"',
        arguments = [ctx.file.header.path, find_cpp_toolchain(ctx).compiler_executable] + flags + [
            "-Xclang=-skip-function-bodies" if ctx.attr.outline else "-fpch-instantiate-templates",
            "-Xclang=-fno-pch-timestamp",
            "-xc++-header",
            "-c",
            "-o",
            out.path,
            "-",
        ],
        use_default_shell_env = True,
        inputs = [ctx.file.header],
        outputs = [out],
        mnemonic = "CppPrecompile",
    )
    return [
        DefaultInfo(files = depset([out])),
        CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset([out]))),
    ]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "header": attr.label(allow_single_file = [".h"]),
        "outline": attr.bool(doc = "Leaves out the functions' bodies."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_protobuf": attr.label(default = "@env//:protobuf"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
