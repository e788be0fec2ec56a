// Just enough of TFLite's and Micro's interfaces to compile a selection against.
#pragma once

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteRegistration {
  const char* file;
  float (*evaluate)(float);
};
using TFLMRegistration = TfLiteRegistration;

#define TOY_OPS(X) \
  X(ABS, elementwise) X(CEIL, ceil) X(EXP, exp) X(FLOOR, floor) X(NEG, neg) X(RELU, activations) X(ROUND, round)

namespace tflite {
#define ENUMERATE(op, file) BuiltinOperator_##op,
enum BuiltinOperator { TOY_OPS(ENUMERATE) kOperatorCount };

namespace ops::builtin {
#define DECLARE(op, file) TfLiteRegistration* Register_##op();
TOY_OPS(DECLARE)
}  // namespace ops::builtin

struct MutableOpResolver {
  TfLiteRegistration* builtins[kOperatorCount];
  void AddBuiltin(BuiltinOperator op, TfLiteRegistration* registration, int lowest, int highest);
  void AddCustom(const char* name, TfLiteRegistration* registration, int lowest, int highest);
};
}  // namespace tflite

void RegisterSelectedOps(tflite::MutableOpResolver* resolver);
