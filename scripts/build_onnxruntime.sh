#!/bin/bash
# Builds a minimal ONNX Runtime from Debian's source with slim's selection, then audits it.
# Usage: build_onnxruntime.sh WORK_FOLDER MODEL.onnx...
# Needs Debian 12 on x86-64, g++, ninja, pkg-config, CMake 3.28 or later (pip install 'cmake<4') and slim.
set -euo pipefail
recipes=$(dirname "$(realpath "$0")")/runtime_builds
source "$recipes/debian.sh"
mapfile -t models < <(realpath "${@:2}")
mkdir -p "$1" && cd "$1"

if [ ! -f unpacked ]; then
  download {onnxruntime,onnx}/trixie -- lib{absl,flatbuffers,safeint}-dev/trixie \
    {libabsl20240722,libflatbuffers23.5.26,flatbuffers-compiler}/trixie \
    lib{protobuf,re2,msgsl,howardhinnant-date,eigen3,boost1.81}-dev/bookworm \
    {libprotobuf32,libprotobuf-lite32,libprotoc32,protobuf-compiler,libre2-9,libdate-tz3,nlohmann-json3-dev}/bookworm
  unpack onnxruntime 1.21.0
  unpack onnx 1.17.0
  tar -xf apt/files/onnxruntime_*.debian.tar.xz -C onnxruntime
  while read -r name; do
    patch -s -d onnxruntime -p1 -i "debian/patches/$name"
  done < onnxruntime/debian/patches/series
  # Debian links the whole ONNX library, of which a minimal build compiles four files.
  sed -i 's/^find_package(ONNX REQUIRED)/include(onnx_minimal)/' onnxruntime/cmake/external/onnxruntime_external_deps.cmake
  touch unpacked
fi

slim kernels "${models[@]}" --runtime onnxruntime --source onnxruntime -o selection
# The steps below are what upstream's build.py does with the flags just printed, less its downloads.
config=selection/required_operators_and_types.config
if ! cmp -s $config build/applied.config; then
  python onnxruntime/tools/ci_build/reduce_op_kernels.py $config \
    --cmake_build_dir build --enable_type_reduction 2> reduce.log
  python "$recipes/unused_sources.py" onnxruntime/onnxruntime $config > build/unused_sources.txt
  cp $config build/applied.config
fi

system=$PWD/packages/usr
libraries=$system/lib/x86_64-linux-gnu
export LD_LIBRARY_PATH=$libraries PKG_CONFIG_PATH=$libraries/pkgconfig
cmake -S onnxruntime/cmake -B build -G Ninja -Wno-dev --compile-no-warning-as-error --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_PREFIX_PATH="$system" \
  -DCMAKE_CXX_FLAGS="-w -isystem $system/include -isystem $system/include/safeint" \
  -DCMAKE_SHARED_LINKER_FLAGS="-s -Wl,-z,noexecstack -L$libraries" \
  -DCMAKE_PROJECT_onnxruntime_INCLUDE="$recipes/shortcuts.cmake" \
  -DFETCHCONTENT_FULLY_DISCONNECTED=ON -DFETCHCONTENT_SOURCE_DIR_ONNX="$PWD/onnx" \
  -DONNX_CUSTOM_PROTOC_EXECUTABLE="$system/bin/protoc" \
  -Donnxruntime_{BUILD_SHARED_LIB,MINIMAL_BUILD,REDUCED_OPS_BUILD,DISABLE_ML_OPS,DISABLE_RTTI,DISABLE_ABSEIL}=ON \
  -Donnxruntime_{BUILD_UNIT_TESTS,ENABLE_CPUINFO,DISABLE_EXCEPTIONS}=OFF
ninja -C build -j "${JOBS:-$(nproc)}" onnxruntime

slim kernels "${models[@]}" --runtime onnxruntime --audit build/libonnxruntime.so --report audit.json
python -c '
import json
[audit] = json.load(open("audit.json"))["audits"]
assert audit["runs"] and all(run["matches"] for run in audit["runs"]), "a model was not run"
print("libonnxruntime.so:", format(audit["bytes"], ","), "bytes")'
