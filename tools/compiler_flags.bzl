"""The command line of a C++ compile, for rules that run Clang's tools themselves."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

# What layering_check adds to the language options, which a precompiled header must share.
_LAYERING_CHECK_FLAGS = ["-fmodules-strict-decluse", "-Xclang", "-fno-cxx-modules"]

def compiler_flags(ctx, context, copts, local_defines = []):
    """The flags, without input or output.

    Args:
      ctx: of a rule or aspect that uses the C++ toolchain.
      context: a CompilationContext, for its include folders and macros.
      copts: the target's own flags.
      local_defines: the target's own macros.

    Returns:
      A list of strings.
    """
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    return cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = ACTION_NAMES.cpp_compile,
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + [
                ctx.expand_make_variables("copts", copt, {})
                for copt in copts
            ],
            include_directories = context.includes,
            quote_include_directories = context.quote_includes,
            system_include_directories = context.system_includes,
            preprocessor_defines = depset(local_defines, transitive = [context.defines]),
            use_pic = True,
        ),
    ) + _LAYERING_CHECK_FLAGS
