workspace(name = "stepscope")

load("//tools:environment.bzl", "environment")
load("//tools:npm.bzl", "npm_packages")

# Compiler, libraries and tools all come from tools/environment.yml.
environment(name = "env")

npm_packages(
    name = "npm",
    files = [
        "//:.npmrc",
        "//:package.json",
        "//:package-lock.json",
    ],
)

# Bazel would download this rule set, which the native rules do not need.
local_repository(
    name = "rules_cc",
    path = "tools/offline/rules_cc",
)
