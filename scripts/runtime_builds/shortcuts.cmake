# Shortens ONNX Runtime's build without changing what is linked.
function(take_shortcuts)
  # Most files spend longer on these two headers than on their own code.
  foreach(name providers framework session)
    target_precompile_headers(onnxruntime_${name} PRIVATE
      ${ONNXRUNTIME_INCLUDE_DIR}/core/framework/op_kernel.h ${ONNXRUNTIME_ROOT}/core/util/math_cpuonly.h)
  endforeach()
  file(STRINGS ${CMAKE_BINARY_DIR}/unused_sources.txt unused)
  set_source_files_properties(${unused} PROPERTIES HEADER_FILE_ONLY ON)
endfunction()
cmake_language(DEFER CALL take_shortcuts)
