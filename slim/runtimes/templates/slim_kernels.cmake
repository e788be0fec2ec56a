# Written by slim kernels. Include it before TFLite is added, so that the compile options reach TFLite's sources:
#
#   include(slim_kernels.cmake)
#   add_subdirectory(${LITE_FOLDER} tflite EXCLUDE_FROM_ALL)
#   target_link_libraries(my_target PRIVATE tensorflow-lite)
#   slim_select_kernels(my_target ${LITE_FOLDER})
#
# LITE_FOLDER is tensorflow/lite in TensorFlow's source, or tflite in LiteRT's. For GCC and Clang.

# The linker can drop only whole sections.
add_compile_options(-ffunction-sections -fdata-sections)

# Links a target so that code which nothing calls is left out.
function(slim_drop_unused_code target)
  get_target_property(type ${target} TYPE)
  if(APPLE)
    target_link_options(${target} PRIVATE LINKER:-dead_strip LINKER:-x LINKER:-S)
  else()
    target_link_options(${target} PRIVATE LINKER:--gc-sections -s)
  endif()
  # Whatever is exported counts as called. A library with entry points of its own adds them to these lists.
  if(type STREQUAL "EXECUTABLE")
    set_target_properties(${target} PROPERTIES ENABLE_EXPORTS OFF)
  elseif(APPLE)
    target_link_options(${target} PRIVATE "LINKER:-exported_symbol,_TfLite*")
  else()
    set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}_exports.lds)
    file(WRITE ${exports} "{ global: TfLite*; Java_*; JNI_*; local: *; };\n")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}")
  endif()
endfunction()

# Makes the C and Java APIs of a target use the selected kernels in place of all of them.
function(slim_select_kernels target lite_folder)
  target_sources(${target} PRIVATE
    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/selected_ops.cc ${lite_folder}/create_op_resolver_with_selected_ops.cc)
  slim_drop_unused_code(${target})
endfunction()
