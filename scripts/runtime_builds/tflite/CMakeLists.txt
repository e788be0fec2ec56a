# TFLite's own CMake project downloads its dependencies, so this one builds the same sources against Debian's.
cmake_minimum_required(VERSION 3.18)
project(tflite_sizes CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(LITE ${WORK}/tensorflow/tensorflow/lite)
set(SYSTEM ${WORK}/packages/usr)

include(${SELECTION}/slim_kernels.cmake)
add_compile_options(-w)
add_compile_definitions(TFLITE_WITH_RUY TFL_STATIC_LIBRARY_BUILD)
include_directories(${WORK}/tensorflow ${WORK}/ruy ${SYSTEM}/include ${SYSTEM}/include/eigen3 ${SYSTEM}/include/gemmlowp)
link_directories(${SYSTEM}/lib/${CMAKE_LIBRARY_ARCHITECTURE})

# Files of one library are compiled sixteen at a time, which parses the headers less often.
function(objects name folder)
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "" "FILES;EXCEPT")
  list(TRANSFORM _FILES PREPEND ${folder}/)
  list(TRANSFORM _FILES APPEND .cc)
  file(GLOB sources ${_FILES})
  foreach(pattern "test[^/]*$" ${_EXCEPT})
    list(FILTER sources EXCLUDE REGEX ${pattern})
  endforeach()
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
endfunction()

objects(ruy ${WORK}/ruy/ruy FILES * EXCEPT "/(benchmark|pmu|ruy)[^/]*$")
objects(framework ${LITE}
  FILES * core/* core/api/* core/async/* core/c/c_api core/c/common core/c/registration_external c/common_internal
    delegates/interpreter_utils delegates/nnapi/nnapi_delegate_disabled experimental/remat/* experimental/resource/*
    profiling/root_profiler profiling/platform_profiler profiling/telemetry/* profiling/telemetry/c/* schema/schema_utils
  EXCEPT create_op_resolver "_(android|ios|dump|xnnpack)\\.cc" mmap_allocation_disabled simple_planner debug_tools)
objects(kernels ${LITE}/kernels FILES * EXCEPT register_ref variable_ops_wrapper)
objects(arithmetic ${LITE}/kernels/internal
  FILES * optimized/cpu_check optimized/4bit/fully_connected_reference reference/* utils/* EXCEPT opaque)
objects(stock_resolver ${LITE}/core FILES kernels/register create_op_resolver_with_builtin_ops)
# These clash with the files around them.
set_source_files_properties(
  ${LITE}/core/subgraph.cc ${LITE}/core/c/c_api.cc ${LITE}/core/c/common.cc
  ${LITE}/core/model_builder.cc ${LITE}/kernels/eigen_support.cc ${LITE}/kernels/cpu_backend_gemm_eigen.cc
  ${LITE}/kernels/hashtable_import.cc ${LITE}/kernels/hashtable_size.cc
  ${LITE}/kernels/internal/portable_tensor_utils.cc ${LITE}/kernels/internal/utils/sparsity_format_converter.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(main OBJECT run.cc)

link_libraries(ruy framework kernels arithmetic pthreadpool pthread dl
  libfarmhash.a libfft2d_fftsg2d.a libfft2d_fftsg.a libflatbuffers.a)

# What slim recommends, and the same link with every kernel.
add_executable(selected $<TARGET_OBJECTS:main>)
add_library(selected_library SHARED)
set_target_properties(selected_library PROPERTIES OUTPUT_NAME selected)
slim_select_kernels(selected ${LITE})
slim_select_kernels(selected_library ${LITE})

add_executable(all_kernels $<TARGET_OBJECTS:main> $<TARGET_OBJECTS:stock_resolver>)
add_library(all_kernels_library SHARED $<TARGET_OBJECTS:stock_resolver>)
set_target_properties(all_kernels_library PROPERTIES OUTPUT_NAME all_kernels)
slim_drop_unused_code(all_kernels)
slim_drop_unused_code(all_kernels_library)

# The right selection, linked in three ways that keep every kernel.
add_library(resolver OBJECT ${SELECTION}/selected_ops.cc ${LITE}/create_op_resolver_with_selected_ops.cc)
add_executable(no_gc_sections $<TARGET_OBJECTS:main> $<TARGET_OBJECTS:resolver>)
target_link_options(no_gc_sections PRIVATE -s)
add_library(exports_all SHARED $<TARGET_OBJECTS:resolver>)
target_link_options(exports_all PRIVATE -s LINKER:--gc-sections)
add_executable(rdynamic $<TARGET_OBJECTS:main> $<TARGET_OBJECTS:resolver>)
target_link_options(rdynamic PRIVATE -s -rdynamic LINKER:--gc-sections)
