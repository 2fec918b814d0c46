#!/usr/bin/env bash
# The stages of a kernel pipeline, for any CI system. Run each in the image that you deploy, beside ktool.toml.
#
#   ci.sh build [I/N]   any CPU: compile every config, or one shard of them
#   ci.sh tune          the GPU: find the winners that ktool.lock lacks; then commit that file
#   ci.sh release       any CPU: write kernels.tar.zst from ktool.lock, or exit 3 if that is out of date
set -euo pipefail

remote=${KERNELS_REMOTE:?set it to where the jobs share binaries, like s3://bucket/kernels}
gpu=${KERNELS_GPU:?set it to the GPU model, like h100}

case ${1:-} in
build)
  ktool cache pull "$remote" -t "$gpu" --missing-ok
  ktool compile -t "$gpu" --shard "${2:-1/1}"
  # A shard of a small project may be empty.
  if [[ $(ktool cache ls) ]]; then ktool cache push "$remote"; fi
  ;;
tune)
  ktool cache pull "$remote" -t "$gpu" --missing-ok
  ktool autotune
  ktool cache push "$remote"
  ;;
release)
  # An empty store, so that the bundle has what was reviewed and nothing else.
  KTOOL_CACHE_DIR=$(mktemp -d)
  export KTOOL_CACHE_DIR
  trap 'rm -rf "$KTOOL_CACHE_DIR"' EXIT
  ktool compile --locked -t "$gpu"
  # Only the GPU job can build these. With them, the image needs no C compiler.
  ktool cache pull "$remote" --kind module --missing-ok
  ktool cache export kernels.tar.zst
  ;;
*)
  echo "usage: $0 build [I/N] | tune | release" >&2
  exit 2
  ;;
esac
