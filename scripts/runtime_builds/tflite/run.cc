// Runs a model on a fixed input pattern and writes the bytes of its outputs to stdout.
#include <cstdint>
#include <cstdio>

#include "tensorflow/lite/core/c/c_api.h"

static void Fill(TfLiteTensor* tensor) {
  size_t bytes = TfLiteTensorByteSize(tensor);
  if (TfLiteTensorType(tensor) == kTfLiteFloat32) {
    auto* values = static_cast<float*>(TfLiteTensorData(tensor));
    for (size_t at = 0; at < bytes / sizeof(float); ++at) values[at] = at * 37 % 251;
  } else {
    auto* values = static_cast<uint8_t*>(TfLiteTensorData(tensor));
    for (size_t at = 0; at < bytes; ++at) values[at] = at * 37 % 251;
  }
}

int main(int count, char** arguments) {
  TfLiteModel* model = count == 2 ? TfLiteModelCreateFromFile(arguments[1]) : nullptr;
  TfLiteInterpreter* interpreter = model ? TfLiteInterpreterCreate(model, nullptr) : nullptr;
  if (!interpreter || TfLiteInterpreterAllocateTensors(interpreter) != kTfLiteOk) return 1;
  for (int at = 0; at < TfLiteInterpreterGetInputTensorCount(interpreter); ++at) {
    Fill(TfLiteInterpreterGetInputTensor(interpreter, at));
  }
  if (TfLiteInterpreterInvoke(interpreter) != kTfLiteOk) return 1;
  for (int at = 0; at < TfLiteInterpreterGetOutputTensorCount(interpreter); ++at) {
    const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, at);
    fwrite(TfLiteTensorData(output), 1, TfLiteTensorByteSize(output), stdout);
  }
}
