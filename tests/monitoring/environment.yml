# What tools/test-monitoring needs beside the build environment.
channels:
  - conda-forge
dependencies:
  # Its `go tool pprof` comes compiled. Later ones build it on first use.
  - go-nocgo=1.23.12
  - prometheus=2.34.0
