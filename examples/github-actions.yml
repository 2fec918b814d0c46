# Copy to .github/workflows/, with ci.sh and the Dockerfile beside your ktool.toml.
# requirements.txt pins torch, Triton and ktool[s3]: keys match only under the versions that the image has.
name: kernels

on:
  push:
    branches: [main]
  pull_request:

env:
  KERNELS_REMOTE: ${{ vars.KERNELS_REMOTE }} # like s3://bucket/kernels
  KERNELS_GPU: h100

permissions:
  contents: read
  id-token: write

jobs:
  build:
    # Whoever can push to the remote can put native code in it, so pull requests only get the release job's check.
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    container: python:3.12
    strategy:
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: aws-actions/configure-aws-credentials@v4
        with: { role-to-assume: "${{ vars.KERNELS_WRITER_ROLE }}", aws-region: "${{ vars.AWS_REGION }}" }
      - run: pip install -r requirements.txt
      - run: ./ci.sh build ${{ matrix.shard }}/4

  tune:
    needs: build
    runs-on: [self-hosted, gpu]
    container: { image: "python:3.12", options: --gpus all }
    permissions:
      contents: write
      id-token: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: aws-actions/configure-aws-credentials@v4
        with: { role-to-assume: "${{ vars.KERNELS_WRITER_ROLE }}", aws-region: "${{ vars.AWS_REGION }}" }
      - run: pip install -r requirements.txt
      - run: ./ci.sh tune
      # This does nothing if ktool.lock is unchanged.
      - uses: peter-evans/create-pull-request@v7
        with:
          add-paths: ktool.lock
          branch: ktool-lock
          commit-message: Update ktool.lock
          title: Update the kernels' winners

  release:
    # It fails, naming the kernel, until the pull request with that kernel's winners is merged.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - uses: aws-actions/configure-aws-credentials@v4
        with: { role-to-assume: "${{ vars.KERNELS_READER_ROLE }}", aws-region: "${{ vars.AWS_REGION }}" }
      - run: pip install -r requirements.txt
      - run: ./ci.sh release
      - run: docker build --tag app .
