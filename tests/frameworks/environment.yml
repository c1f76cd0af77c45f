# The frameworks that tools/test-frameworks installs, all as CPU builds,
# with the newest grpcio and protobuf.
channels:
  - conda-forge
dependencies:
  - python=3.13.16
  - numpy=2.5.4
  - pip=26.2.1
  # PyPI's torch brings gigabytes of CUDA.
  - pytorch-cpu=2.14.1
  - pip:
      - accelerate==1.16.0
      - cloudpickle==3.1.3
      - grpcio==1.86.1
      - jax==0.12.2
      - keras==3.16.0
      - lightning==2.6.6
      - pandas==3.1.1
      - protobuf==7.37.1
      - pytest==9.1.1
      - scipy==1.18.1
      - tensorflow-cpu==2.22.0
      - transformers==5.27.1
