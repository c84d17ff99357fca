// All that the library exports.
#include "c_api/options.h"
#include "c_api/table.h"

namespace sardonyx::c_api {
namespace {

constexpr uint32_t kApiVersion = 32;

struct ApiBase {
  const AnyFunction* (*table_for)(uint32_t version);
  const char* (*release)();
};

// Bindings compare the release with the one that they were made for, so it is ONNX Runtime's.
constexpr ApiBase kApiBase{[](uint32_t version) {
                             return version >= 1 && version <= kApiVersion ? Table::get().functions()
                                                                           : nullptr;
                           },
                           [] { return "1.32.0"; }};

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

SARDONYX_API const void* OrtGetApiBase() { return &kApiBase; }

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
}

}  // namespace sardonyx::c_api
