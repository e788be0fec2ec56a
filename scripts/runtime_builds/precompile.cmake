# Most of ONNX Runtime's files spend longer on these two headers than on their own code.
function(precompile)
  foreach(name providers framework session)
    target_precompile_headers(onnxruntime_${name} PRIVATE
      ${ONNXRUNTIME_INCLUDE_DIR}/core/framework/op_kernel.h ${ONNXRUNTIME_ROOT}/core/util/math_cpuonly.h)
  endforeach()
endfunction()
cmake_language(DEFER CALL precompile)
