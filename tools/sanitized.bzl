"""Builds programs under ASan and UBSan, beside the normal build and without disturbing it."""

_COPTS = [
    "-O1",
    "-gline-tables-only",
    "-U_FORTIFY_SOURCE",
    "-fsanitize=address,undefined,fuzzer-no-link",
    "-fno-sanitize-recover=all",
    # Slow to compile, and ASan sees what they would.
    "-fno-sanitize=function,null,object-size,vptr",
    # An index past a vector's size, but within its capacity, is invisible to ASan.
    "-D_GLIBCXX_ASSERTIONS",
    # Keeps hash tables laid out as in the prebuilt Abseil.
    "-DNDEBUG_SANITIZER",
]

_COPT = "//command_line_option:copt"
_LINKOPT = "//command_line_option:linkopt"

def _sanitize_impl(settings, _attr):
    return {
        _COPT: settings[_COPT] + _COPTS,
        _LINKOPT: settings[_LINKOPT] + ["-fsanitize=address,undefined", "-fsanitize-link-c++-runtime"],
    }

_sanitize = transition(
    implementation = _sanitize_impl,
    inputs = [_COPT, _LINKOPT],
    outputs = [_COPT, _LINKOPT],
)

def _sanitized_impl(ctx):
    links = []
    for program in ctx.attr.programs:
        name = program.label.name
        if program.label.package != ctx.label.package:
            name = program.label.package.replace("/", ".") + "." + name
        link = ctx.actions.declare_file(ctx.label.name + "/" + name)
        ctx.actions.symlink(output = link, target_file = program[DefaultInfo].files_to_run.executable)
        links.append(link)
    return [DefaultInfo(files = depset(links))]

sanitized = rule(
    implementation = _sanitized_impl,
    doc = "A folder with a sanitized build of each program. Tag it `manual`, or `//...` builds everything twice.",
    attrs = {"programs": attr.label_list(cfg = _sanitize)},
)
