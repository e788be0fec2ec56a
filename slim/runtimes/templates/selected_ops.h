// Written by slim kernels. Generate it again whenever a model changes.
#pragma once

#include <cstddef>

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
$declarations
using SelectedOpResolver = tflite::MicroMutableOpResolver<$count>;

// An arena loses up to 16 bytes to alignment. arena_used_bytes() on the device has the last word on its size.
$arena
inline TfLiteStatus RegisterSelectedOps(SelectedOpResolver& resolver) {
  $registrations
  return kTfLiteOk;
}
