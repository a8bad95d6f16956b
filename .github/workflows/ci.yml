name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 90
    steps:
      # Without git, the checkout would be a plain archive, and the checks need a repository.
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # With a toolkit, cuda/ is built, and its tests run on the emulator.
      - run: apt-get install -y --no-install-recommends python3-pip
      - run: .github/install-cuda /usr/local/cuda
      - run: .ci/run
