"""A libFuzzer program."""

load("//tools:cc.bzl", "cc_binary", "cc_library")

def fuzzer(name, deps):
    """Builds `name`.cc as the program `name`, which links only under `sanitized`.

    Args:
      name: the source's name, without its extension.
      deps: the libraries that it needs.
    """

    # Not manual, so that `//...` compiles and lints it.
    cc_library(
        name = name + "_source",
        srcs = [name + ".cc"],
        tuning = "none",
        deps = deps,
        alwayslink = True,
    )
    cc_binary(
        name = name,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [":%s_source" % name],
    )
