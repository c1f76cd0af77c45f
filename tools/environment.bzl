"""Presents the libraries and programs of tools/environment.yml as @env."""

# Target name -> pkg-config packages. The environment's Clang finds the headers by itself.
_PKG_CONFIG = {
    "grpc": ["grpc++"],
    "gtest": ["gmock"],
    "gtest_main": ["gmock_main"],
    "libdeflate": ["libdeflate"],
    "libpq": ["libpq"],
    "openssl": ["openssl"],
    "prometheus": ["prometheus-cpp-core"],
    "protobuf": ["protobuf"],
    "re2": ["re2"],
    "spdlog": ["spdlog"],
    "sqlite": ["sqlite3"],
    "tcmalloc": ["libtcmalloc_minimal"],
    "zlib": ["zlib"],
    "zstd": ["libzstd"],
}

# Programs that rules name as tools. Tests find the others on their PATH.
_PROGRAMS = ["clang-tidy", "grpcurl", "node", "patchelf", "protoc", "python"]

# Each of these is the business of one layer. Any package may use the others.
_USERS = {
    "grpc": ["client/cli", "client/cpp", "service/rpc", "tests/bench"],
}

def _library(name, flags):
    return "cc_library(name = %r, visibility = %r, defines = %r, linkopts = %r)" % (
        name,
        ["@//%s:__pkg__" % user for user in _USERS[name]] if name in _USERS else None,
        [flag[2:] for flag in flags if flag.startswith("-D")],
        [flag for flag in flags if flag.startswith("-l") or flag.startswith("-Wl,")],
    )

def _pkg_config(ctx, prefix, packages):
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--cflags", "--libs"] + packages,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code:
        fail("pkg-config %s: %s" % (" ".join(packages), result.stderr))
    return result.stdout.strip().split(" ")

def _environment_impl(ctx):
    prefix = ctx.getenv("BUILD_ENV_PREFIX")
    if not prefix:
        fail("Run Bazel as tools/bazel, which sets up the build environment.")
    ctx.symlink(prefix + "/bin", "bin")

    abseil = [
        "-l" + path.basename.removeprefix("lib").removesuffix(".so")
        for path in ctx.path(prefix + "/lib").readdir()
        if path.basename.startswith("libabsl_") and path.basename.endswith(".so")
    ]
    build = [
        'package(default_visibility = ["//visibility:public"])',
        "exports_files(%r)" % ["bin/" + program for program in _PROGRAMS],
        _library("absl", sorted(abseil)),
        _library("cli11", []),
        # Every file that includes it must see the same options.
        _library("httplib", ["-DCPPHTTPLIB_OPENSSL_SUPPORT", "-DCPPHTTPLIB_ZLIB_SUPPORT"] + _pkg_config(ctx, prefix, ["openssl", "zlib"])),
        _library("rapidjson", []),
        _library("xxhash", ["-DXXH_INLINE_ALL"]),
    ]
    for name, packages in _PKG_CONFIG.items():
        build.append(_library(name, _pkg_config(ctx, prefix, packages)))
    ctx.file("BUILD.bazel", "\n".join(build) + "\n")

environment = repository_rule(implementation = _environment_impl, local = True)
