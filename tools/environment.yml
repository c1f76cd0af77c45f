# Everything that builds, tests and lints Stepscope. tools/bazel installs it.
channels:
  - conda-forge
dependencies:
  # Toolchain
  - bazel=7.7.1
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - libstdcxx-devel_linux-64=16.2.0
  - lld=22.1.6
  - nodejs=24.16.0
  - patchelf=0.19.2
  - pkg-config=0.29.2
  - sysroot_linux-64=2.34
  # Libraries
  - cli11=2.7.2
  - cpp-httplib=0.43.2
  - gperftools=2.18.1
  - gtest=1.18.0
  - libabseil=20260107.1
  - libdeflate=1.25
  - libgrpc=1.78.1
  - libpq=17.10
  - libprotobuf=6.33.5
  - openssl=3.6.5
  - prometheus-cpp=1.3.0
  - rapidjson=1.1.0.post20250205
  - re2=2025.11.05
  - spdlog=1.17.0
  - sqlite=3.53.4
  - xxhash=0.8.3
  - zlib=1.3.2
  # What the end-to-end tests run against
  - grpcio=1.78.1
  - grpcurl=1.9.3
  - nginx=1.31.1
  - postgresql=17.10
  - protobuf=6.33.5
  - pytest=9.1.1
  - python=3.12.15
  # Linters
  - buf=1.66.0
  - buildifier=8.5.1
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
  - shellcheck=0.11.0
  - types-protobuf=7.34.1.20260518
