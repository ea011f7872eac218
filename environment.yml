# Everything that builds, tests and lints the project. ./dev installs it; see docs/development.md.
name: supervise
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - ccache=4.14
  - cmake=4.4
  - cxx-compiler=2.0
  - gxx=15.3
  - ninja=1.13
  - pip
  - pkg-config=0.29
  - scikit-build-core=1.1
  - sysroot_linux-64=2.28  # The oldest glibc that a build runs on.
  # Libraries
  - cli11=2.7
  - hdf5=2.2
  - libboost-devel=1.91
  - libhwy=1.4
  - libsodium=1.0
  - libtorch=2.14.1
  - nlohmann_json=3.12
  - re2=2025.11.05
  - spdlog=1.17
  - tomlplusplus=3.3
  - xxhash=0.8.3
  - yaml-cpp=0.8
  - zstd=1.5.7
  - zstd-static=1.5.7
  # Tests and benchmarks
  - accelerate=1.13
  - benchmark=1.9
  - gmock=1.17
  - gtest=1.17
  - h5py=3.16
  - hdf5plugin=6.0
  - jsonargparse=4.40
  - lightning=2.6.6
  - pytest=9.1
  - pytest-xdist=3.8
  - python=3.13
  - pytorch-cpu=2.14.1
  - rapidcheck=2023.4.13
  - safetensors=0.7
  - transformers=5.9
  # Lint
  - clang-22=22.1  # For its own headers, which clang-tidy needs.
  - clang-format=22.1
  - clang-tools=22.1
  - mypy=1.20
  - ruff=0.16
  - shellcheck=0.11
  # LightningCLI refuses to start without a later version of this than conda-forge has.
  - pip:
      - typeshed-client==2.15.*
