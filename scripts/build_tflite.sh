#!/bin/bash
# Builds TFLite from Debian's source with all kernels, with slim's selection, and with that selection linked in
# three wrong ways. Prints the sizes and the audit's causes, and fails unless outputs and causes are as expected.
# Usage: build_tflite.sh WORK_FOLDER MODEL.tflite...
# Needs Debian 12 on x86-64, g++, ninja, CMake and slim.
set -euo pipefail
recipes=$(dirname "$(realpath "$0")")/runtime_builds
source "$recipes/debian.sh"
mapfile -t models < <(realpath "${@:2}")
mkdir -p "$1" && cd "$1"

if [ ! -f unpacked ]; then
  download tensorflow/sid ruy/trixie -- libflatbuffers-dev/trixie libfft2d-dev/sid \
    lib{absl,eigen3,farmhash,fp16,gemmlowp,neon-2-sse,pthreadpool}-dev/bookworm libpthreadpool0/bookworm
  unpack tensorflow 2.14.1
  unpack ruy 0.0.0~git20230215
  touch unpacked
fi

slim kernels "${models[@]}" --runtime tflite --source tensorflow -o selection >&2
cmake -S "$recipes/tflite" -B build -G Ninja --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=MinSizeRel -DWORK="$PWD" -DSELECTION="$PWD/selection" >&2
ninja -C build -j "${JOBS:-$(nproc)}" >&2
cd build

for model in "${models[@]}"; do
  ./all_kernels "$model" > expected.bin
  ./selected "$model" | cmp - expected.bin
done

# row BINARY OLD_BINARY EXPECTED_CAUSES
row() {
  { slim kernels "${models[@]}" --runtime tflite --audit "$1" --against "$2" --json || [ $? = 1 ]; } | python -c '
import json, sys
[audit] = json.load(sys.stdin)["audits"]
size, old, causes = audit["bytes"], audit["old_bytes"], " ".join(cause["name"] for cause in audit["causes"])
print(f"| `{sys.argv[1]}` | {old:,} | {size:,} | {size / old - 1:+.1%} | {causes} |")
assert causes == sys.argv[2], f"expected the causes: {sys.argv[2]}"
assert not audit["missing"] and all(run["matches"] for run in audit["runs"]), audit
assert causes or size <= 0.3 * old, "less than 70% smaller"' "$1" "$3"
}
echo '| Binary | All kernels, bytes | Bytes | Change | Causes found |'
echo '|---|--:|--:|--:|---|'
row selected all_kernels ""
row libselected.so liball_kernels.so ""
row no_gc_sections all_kernels unused_code_kept
row libexports_all.so liball_kernels.so everything_exported
row rdynamic all_kernels everything_exported
