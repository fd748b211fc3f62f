name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, features: python }
          - { os: ubuntu-24.04-arm, features: python }
          - { os: macos-15, features: python }
          - { os: windows-2025, features: "python,static-dxc" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # On Linux it builds in the manylinux container, and fails if the wheel needs a newer glibc.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist --features ${{ matrix.features }}
          manylinux: "2_28"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  # The runners have no GPU: these run on Mesa, on Apple's virtual GPU and on WARP.
  # A test skips itself where the adapter or the system lacks what it needs.
  tests:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        versions:
          - { python: "3.10", torch: "torch==2.11.*" }
          - { python: "3.13", torch: "torch" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
      # As the README has it, without CUDA's libraries.
      - run: pip install "${{ matrix.versions.torch }}" torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: pip install "$(echo dist/*.whl)[dev,examples]"
      # Without it the browser's tests skip. They do not depend on the wheel's platform.
      - run: pip uninstall --yes playwright
      - run: scripts/ensure-driver.sh python
      - name: Report on the adapter
        run: python -m torch_webgpu report | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: pytest -n auto --slice
      - if: ${{ !cancelled() }}
        run: pytest -n auto --slice tests/device

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # This builds the wheel from the sdist, and so shows that the sdist is whole.
      - run: pipx run build
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
