#include "providers/cuda.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/names.h"
#include "gpu/gpu_provider.h"
#include "gpu/self_test.h"
#include "providers/option_reader.h"

namespace sardonyx {
namespace {

std::filesystem::path library_path() {
  if (const char* named = std::getenv("SARDONYX_CUDA_LIBRARY"); named && *named) return named;
  Dl_info own{};
  dladdr(reinterpret_cast<const void*>(&library_path), &own);
  return std::filesystem::path(own.dli_fname ? own.dli_fname : "").replace_filename("libsardonyx_cuda.so");
}

gpu::Backend* open_backend(int device, std::string& obstacle) {
  const std::filesystem::path path = library_path();
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    obstacle = format_text("there is no {}. Install the CUDA toolkit and cuDNN, and build Sardonyx again.",
                           path.string());
    return nullptr;
  }
  // It is never closed, so asking again costs little.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, gpu::kEntryName) : nullptr;
  if (!entry) {
    obstacle = format_text(
        "a library cannot be loaded: {}. Install cuBLAS and cuDNN, or add their folder to LD_LIBRARY_PATH.",
        std::string(dlerror()));
    return nullptr;
  }
  return reinterpret_cast<gpu::BackendEntry>(entry)(gpu::kBackendVersion, device, &obstacle);
}

struct CudaOptions {
  int device;
  size_t memory_limit;
  std::string algorithm_search;
  bool uses_graph;
  bool uses_tf32;
  std::string precision;
  uintptr_t user_stream;
};

CudaOptions read_options(const ProviderChoice& choice) {
  const OptionReader options("CUDA", choice);
  return {.device = options.number<int>("device_id").value_or(0),
          .memory_limit = options.number<size_t>("gpu_mem_limit").value_or(SIZE_MAX),
          .algorithm_search = options.one_of("cudnn_conv_algo_search", {"EXHAUSTIVE", "HEURISTIC", "DEFAULT"})
                                  .value_or("HEURISTIC"),
          .uses_graph = options.flag("enable_cuda_graph").value_or(true),
          .uses_tf32 = options.flag("use_tf32").value_or(false),
          .precision = options.one_of("precision", {"fp32", "fp16", "bf16"}).value_or("fp32"),
          .user_stream = options.number<size_t>("user_compute_stream").value_or(0)};
}

DType dtype_of(const std::string& precision) {
  if (precision == "fp16") return DType::kFloat16;
  return precision == "bf16" ? DType::kBFloat16 : DType::kFloat32;
}

bool lacks_bfloat16(int device) {
  std::string obstacle;
  const gpu::Backend* backend = open_backend(device, obstacle);
  return backend && !backend->features().has_bfloat16();
}

}  // namespace

gpu::Backend& cuda_backend(int device) {
  std::string obstacle;
  gpu::Backend* backend = open_backend(device, obstacle);
  if (!backend) fail(ErrorCode::kProviderFailed, "GPU {} cannot be used: {}", device, obstacle);
  return *backend;
}

ProviderChoice settle_cuda_options(const ProviderChoice& given, std::vector<std::string>& warnings) {
  // These tune parts of ONNX Runtime that have no counterpart here, and change no result.
  static const std::vector<std::string> kIdle{"arena_extend_strategy",        "cudnn_conv1d_pad_to_nc1d",
                                              "cudnn_conv_use_max_workspace", "do_copy_in_default_stream",
                                              "has_user_compute_stream",      "prefer_nhwc"};
  CudaOptions options = read_options(given);
  if (options.precision == "bf16" && lacks_bfloat16(options.device)) {
    warnings.push_back(format_text(
        "GPU {} has no bfloat16 arithmetic, so it works in fp32. The precision fp16 would be faster.",
        options.device));
    options.precision = "fp32";
  }
  ProviderChoice settled{given.name,
                         {{"device_id", std::to_string(options.device)},
                          {"gpu_mem_limit", std::to_string(options.memory_limit)},
                          {"cudnn_conv_algo_search", options.algorithm_search},
                          {"enable_cuda_graph", flag_text(options.uses_graph)},
                          {"use_tf32", flag_text(options.uses_tf32)},
                          {"precision", options.precision},
                          {"user_compute_stream", std::to_string(options.user_stream)}}};
  std::vector<std::string> names;
  for (const auto& [name, value] : settled.options) names.push_back(name);
  for (const auto& [name, value] : given.options) {
    if (!settled.options.contains(name) && std::ranges::count(kIdle, name) == 0)
      warnings.push_back(format_text("Sardonyx does not support the CUDA option '{}', so it has no effect.{}",
                                     name, suggest_name(name, names)));
  }
  return settled;
}

std::string cuda_obstacle(const ProviderChoice& choice) {
  const CudaOptions options = read_options(choice);
  std::string obstacle;
  gpu::Backend* backend = open_backend(options.device, obstacle);
  if (!backend) return obstacle;
  if (const GpuSelfTest test = gpu::self_test(*backend); !test.failure.empty()) {
    return format_text("GPU {} ({}) failed its self-test: {}{}", options.device, test.gpu, test.failure,
                       test.failure.ends_with('.') ? "" : ".");
  }
  try {
    if (options.user_stream != 0) backend->borrow_stream(options.user_stream);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::shared_ptr<const Provider> make_cuda_provider(const ProviderChoice& choice) {
  const CudaOptions options = read_options(choice);
  return gpu::make_gpu_provider(cuda_backend(options.device),
                                {.memory_limit = options.memory_limit,
                                 .searches = options.algorithm_search == "EXHAUSTIVE",
                                 .replays = options.uses_graph,
                                 .allows_tf32 = options.uses_tf32,
                                 .precision = dtype_of(options.precision),
                                 .user_stream = options.user_stream});
}

}  // namespace sardonyx
