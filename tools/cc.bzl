"""The C++ rules, with a choice of how hard to optimise and a precompiled header to match."""

def _unless_sanitized(normal, sanitized):
    return select({"//tools:sanitized": sanitized, "//conditions:default": normal})

_UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

# Neither is of interest in tests or generated code, and both are slow to compile.
_ASAN_ONLY = ["-fno-sanitize=undefined", "-fno-sanitize=fuzzer-no-link"]

TUNINGS = {
    # The ingest path, whose conditional moves must not turn back into branches.
    "hot": _unless_sanitized(["-O3", "-fomit-frame-pointer", "-mllvm", "-x86-cmov-converter=false"], []),
    # Large code that is off the hot path, and slow to optimise.
    "light": _unless_sanitized(["-O1"], _UNOPTIMISED + _ASAN_ONLY),
    # Code that runs once.
    "none": _UNOPTIMISED + _unless_sanitized([], ["-fno-sanitize=fuzzer-no-link"]),
    "normal": [],
    # Optimising tests costs more time than it saves.
    "test": _UNOPTIMISED + ["-DSTEPSCOPE_TEST"] + _unless_sanitized([], _ASAN_ONLY),
}

_HOT_PACKAGES = ("core/base", "core/import", "core/record", "core/stats", "core/step")

def _tuned(rule, tuning, srcs = [], copts = [], deps = [], **kwargs):
    if not tuning:
        tuning = "hot" if native.package_name().startswith(_HOT_PACKAGES) else "normal"
    if srcs:
        copts = TUNINGS[tuning] + ["-include-pch", "$(BINDIR)/tools/precompiled/%s.pch" % tuning] + copts
        deps = deps + ["//tools/precompiled:" + tuning]
    rule(srcs = srcs, copts = copts, deps = deps, **kwargs)

def cc_library(name, tuning = None, **kwargs):
    _tuned(native.cc_library, tuning, name = name, **kwargs)

def cc_binary(name, tuning = None, **kwargs):
    _tuned(native.cc_binary, tuning, name = name, **kwargs)

def cc_test(name, tuning = "test", **kwargs):
    _tuned(native.cc_test, tuning, name = name, **kwargs)
