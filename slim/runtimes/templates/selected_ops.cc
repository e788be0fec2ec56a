// Written by slim kernels. Generate it again whenever a model changes: quantizing changes op versions too.
#if __has_include("tflite/mutable_op_resolver.h")  // LiteRT
#include "tflite/kernels/builtin_op_kernels.h"
#include "tflite/mutable_op_resolver.h"
#else
#include "tensorflow/lite/kernels/builtin_op_kernels.h"
#include "tensorflow/lite/mutable_op_resolver.h"
#endif
$declarations
void RegisterSelectedOps(::tflite::MutableOpResolver* resolver) {
  $registrations

  // Stays in a stripped binary, where slim kernels --audit reads it.
  const char* volatile selection = "$mark";
  (void)selection;
}

// Nothing uses this, so the audit finds it only if the linker keeps what nothing uses.
extern const char kSlimUnused[] = "$unused";
