# A PyTorch from before 2.14, whose profiler gloo_test.py holds to the same tests.
channels:
  - conda-forge
dependencies:
  - python=3.13.16
  - numpy=2.5.4
  - pip=26.2.1
  - pytorch-cpu=2.8.0
  - pip:
      - grpcio==1.86.1
      - protobuf==7.37.1
      - pytest==9.1.1
