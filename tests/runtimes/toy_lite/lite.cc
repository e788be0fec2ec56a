// A runtime with TFLite's layout and C API that takes every model for one RELU of 64 floats.
#include <stdio.h>
#include <string.h>

#include "lite.h"

#ifndef RELU_OF_X
#define RELU_OF_X (x > 0 ? x : 0)
#endif

namespace tflite::ops::builtin {
#define DEFINE(op, file)                                                                  \
  namespace file {                                                                        \
  float Evaluate(float x) { return RELU_OF_X; }                                           \
  char tables[4096] = {1};                                                                \
  }                                                                                       \
  TfLiteRegistration* Register_##op() {                                                   \
    static const char path[] = "tensorflow/lite/kernels/" #file ".cc";                    \
    static TfLiteRegistration registration = {path, file::Evaluate};                      \
    return file::tables[0] ? &registration : nullptr;                                     \
  }
TOY_OPS(DEFINE)
}  // namespace tflite::ops::builtin

void tflite::MutableOpResolver::AddBuiltin(BuiltinOperator op, TfLiteRegistration* registration, int, int) {
  builtins[op] = registration;
}
void tflite::MutableOpResolver::AddCustom(const char* name, TfLiteRegistration*, int, int) { puts(name); }

#ifdef STOCK_RESOLVER
void RegisterSelectedOps(tflite::MutableOpResolver* resolver) {
#define ADD(op, file) resolver->AddBuiltin(tflite::BuiltinOperator_##op, tflite::ops::builtin::Register_##op(), 1, 1);
  TOY_OPS(ADD)
  resolver->AddCustom("NumericVerify", nullptr, 1, 1);
  resolver->AddCustom("AudioSpectrogram", nullptr, 1, 1);
}
#endif

static tflite::MutableOpResolver resolver;
static float tensor[64];

extern "C" {
void* TfLiteModelCreateFromFile(const char*) { return tensor; }
void* TfLiteInterpreterCreate(void*, void*) {
  RegisterSelectedOps(&resolver);
  if (resolver.builtins[tflite::BuiltinOperator_RELU]) return &resolver;
  fputs("ERROR: Didn't find op for builtin opcode 'RELU' version '1'\n", stderr);
  return nullptr;
}
void TfLiteInterpreterDelete(void*) {}
int TfLiteInterpreterResizeInputTensor(void*, int, const int* sizes, int rank) { return rank != 2 || sizes[1] != 64; }
int TfLiteInterpreterAllocateTensors(void*) { return 0; }
int TfLiteInterpreterInvoke(void*) {
  for (float& value : tensor) value = resolver.builtins[tflite::BuiltinOperator_RELU]->evaluate(value);
  return 0;
}
void* TfLiteInterpreterGetInputTensor(void*, int) { return tensor; }
void* TfLiteInterpreterGetOutputTensor(void*, int) { return tensor; }
int TfLiteTensorCopyFromBuffer(void* to, void* from, size_t bytes) { return !memcpy(to, from, bytes); }
int TfLiteTensorCopyToBuffer(void* from, void* to, size_t bytes) { return !memcpy(to, from, bytes); }
int TfLiteTensorType(void*) { return 1; }
int TfLiteTensorNumDims(void*) { return 2; }
int TfLiteTensorDim(void*, int axis) { return axis ? 64 : 1; }
}

int main() { return !TfLiteInterpreterCreate(nullptr, nullptr); }
