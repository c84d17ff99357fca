// All that the library exports.
#include "c_api/custom/operators.h"
#include "c_api/table.h"

namespace sardonyx::c_api {
namespace {

OrtStatus* append_by_name(OrtSessionOptions* options, const char* name, int device = kHost) try {
  if (!options) refuse("The session's options are null.");
  ProviderChoice choice{name};
  if (device != kHost) choice.options["device_id"] = std::to_string(device);
  append_provider(*options, choice);
  return nullptr;
} catch (...) {
  return current_status();
}

}  // namespace

extern "C" {

SARDONYX_API const void* OrtGetApiBase() { return api_base(); }

SARDONYX_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                     int /*uses_arena*/) {
  return append_by_name(options, "CPUExecutionProvider");
}

SARDONYX_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options,
                                                                      int device) {
  return append_by_name(options, "CUDAExecutionProvider", device);
}

SARDONYX_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions* options,
                                                                          int device) {
  return append_by_name(options, "TensorrtExecutionProvider", device);
}

/// For the Python extension, which is built with this library. Unlike the others, it throws.
SARDONYX_API void SardonyxReadOperatorLibraries(const std::vector<std::string>& paths,
                                                SessionOptions& options) {
  OrtSessionOptions registered;
  for (const std::string& path : paths) register_library(registered, path);
  add_operators(registered.domains, options);
}
}

}  // namespace sardonyx::c_api
