// Runs a model with one float input on the numbers of the command line, through ONNX Runtime's C API.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostAxes = 8 };

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (!status) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  exit(2);
}

// A tensor of the first input's shape, in which a length that is not fixed is 1.
static OrtValue* make_input(const OrtSession* session, OrtAllocator* allocator, char** numbers,
                            size_t count) {
  OrtTypeInfo* type;
  const OrtTensorTypeAndShapeInfo* info;
  size_t rank, size = 1;
  int64_t shape[kMostAxes];
  check(api->SessionGetInputTypeInfo(session, 0, &type));
  check(api->CastTypeInfoToTensorInfo(type, &info));
  check(api->GetDimensionsCount(info, &rank));
  if (rank > kMostAxes) check(api->CreateStatus(ORT_FAIL, "The input has too many axes."));
  check(api->GetDimensions(info, shape, rank));
  api->ReleaseTypeInfo(type);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0) shape[axis] = 1;
    size *= shape[axis];
  }
  if (size != count) check(api->CreateStatus(ORT_FAIL, "Give one number for each element of the input."));

  OrtValue* input;
  float* elements;
  check(api->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(api->GetTensorMutableData(input, (void**)&elements));
  for (size_t i = 0; i < count; ++i) elements[i] = strtof(numbers[i], NULL);
  return input;
}

static void print(OrtValue* output) {
  OrtTensorTypeAndShapeInfo* info;
  ONNXTensorElementDataType type;
  size_t size;
  float* elements;
  check(api->GetTensorTypeAndShape(output, &info));
  check(api->GetTensorElementType(info, &type));
  check(api->GetTensorShapeElementCount(info, &size));
  api->ReleaseTensorTypeAndShapeInfo(info);
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    check(api->CreateStatus(ORT_FAIL, "The output is not float."));
  check(api->GetTensorMutableData(output, (void**)&elements));
  for (size_t i = 0; i < size; ++i) printf(" %g", elements[i]);
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: in_c MODEL.onnx NUMBER...\n");
    return 2;
  }
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  printf("%s\n", api->GetBuildInfoString());

  OrtEnv* env;
  OrtSession* session;
  OrtAllocator* allocator;
  char *input_name, *output_name;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check(api->CreateSession(env, argv[1], NULL, &session));
  check(api->GetAllocatorWithDefaultOptions(&allocator));
  check(api->SessionGetInputName(session, 0, allocator, &input_name));
  check(api->SessionGetOutputName(session, 0, allocator, &output_name));

  OrtValue* input = make_input(session, allocator, argv + 2, argc - 2);
  OrtValue* output = NULL;
  check(api->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));
  printf("%s:", output_name);
  print(output);

  api->ReleaseValue(output);
  api->ReleaseValue(input);
  allocator->Free(allocator, output_name);
  allocator->Free(allocator, input_name);
  api->ReleaseSession(session);
  api->ReleaseEnv(env);
}
