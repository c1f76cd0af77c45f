"""A libFuzzer program."""

# The checks are slow to optimise, and their coverage is of no interest.
HARNESS_COPTS = [
    "-O0",
    "-U_FORTIFY_SOURCE",
    "-fno-sanitize=fuzzer-no-link",
]

def fuzzer(name, deps):
    """Builds `name`.cc as the program `name`, which links only under `sanitized`.

    Args:
      name: the source's name, without its extension.
      deps: the libraries that it needs.
    """

    # Not manual, so that `//...` compiles and lints it.
    native.cc_library(
        name = name + "_source",
        srcs = [name + ".cc"],
        copts = HARNESS_COPTS,
        deps = deps,
        alwayslink = True,
    )
    native.cc_binary(
        name = name,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [":%s_source" % name],
    )
