# All that needs no ../shared. The runners come with conda, npm and Chrome.
name: Tests

on:
  push:
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  WITHOUT_SHARED: "1"

jobs:
  pinned:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command: # Each has a runner of its own, since PyTorch's CUDA builds fill a disk.
          - scripts/lint
          - scripts/test
          - scripts/test-versions oldest poetry
          - scripts/test-versions between
          - scripts/test-versions newest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -qq graphviz
      - run: ${{ matrix.command }}

  latest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        arguments: [--whole latest-torch, --whole latest-tensorflow, latest-jax]
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update -qq && sudo apt-get install -qq graphviz
      - run: scripts/test-versions ${{ matrix.arguments }}
