workspace(name = "stepscope")

load("//deploy/archive:client_version.bzl", "client_version")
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

client_version(
    name = "client_version",
    project = "//client/python:pyproject.toml",
)

# Bazel would download this rule set, which the native rules do not need.
local_repository(
    name = "rules_cc",
    path = "tools/offline/rules_cc",
)
