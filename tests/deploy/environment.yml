# What tools/test-deploy needs beside the build environment.
channels:
  - conda-forge
dependencies:
  - bubblewrap=0.11.1
  - docker-compose=5.5.1
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-server=1.34.3
  - prometheus=2.34.0
  - strace=7.2
