#include "providers/cuda.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "base/names.h"
#include "gpu/gpu_provider.h"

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

struct Option {
  std::string name;
  std::string fallback;
  /// Empty for a whole number.
  std::vector<std::string> choices;
};

template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::string settle(const Option& option, std::string value) {
  if (option.choices == std::vector<std::string>{"0", "1"}) {
    if (value == "True" || value == "true") value = "1";
    if (value == "False" || value == "false") value = "0";
  }
  const bool is_number =
      option.name == "device_id" ? parse<int>(value).has_value() : parse<size_t>(value).has_value();
  if (option.choices.empty() ? is_number : std::ranges::count(option.choices, value) != 0) return value;
  fail(ErrorCode::kInvalidArgument, "The CUDA option {} must be {}, not '{}'.", option.name,
       option.choices.empty() ? "a whole number" : "one of " + quoted_list(option.choices), value);
}

int device_of(const ProviderChoice& choice) { return *parse<int>(choice.options.at("device_id")); }

}  // namespace

gpu::Backend& cuda_backend(int device) {
  std::string obstacle;
  gpu::Backend* backend = open_backend(device, obstacle);
  if (!backend) fail(ErrorCode::kProviderFailed, "GPU {} cannot be used: {}", device, obstacle);
  return *backend;
}

ProviderChoice settle_cuda_options(const ProviderChoice& given, std::vector<std::string>& warnings) {
  static const std::vector<Option> kOptions{
      {"device_id", "0"},
      {"gpu_mem_limit", std::to_string(SIZE_MAX)},
      {"cudnn_conv_algo_search", "HEURISTIC", {"EXHAUSTIVE", "HEURISTIC", "DEFAULT"}},
      {"enable_cuda_graph", "1", {"0", "1"}},
      {"use_tf32", "0", {"0", "1"}},
      {"precision", "fp32", {"fp32", "fp16", "bf16"}},
  };
  // These tune parts of ONNX Runtime that have no counterpart here, and change no result.
  static const std::vector<std::string> kIdle{"arena_extend_strategy", "cudnn_conv1d_pad_to_nc1d",
                                              "cudnn_conv_use_max_workspace", "do_copy_in_default_stream",
                                              "prefer_nhwc"};
  ProviderChoice settled{given.name};
  std::vector<std::string> names;
  for (const Option& option : kOptions) {
    const auto found = given.options.find(option.name);
    settled.options[option.name] =
        found == given.options.end() ? option.fallback : settle(option, found->second);
    names.push_back(option.name);
  }
  for (const auto& [name, value] : given.options) {
    if (!settled.options.contains(name) && std::ranges::count(kIdle, name) == 0)
      warnings.push_back(format_text("Sardonyx does not support the CUDA option '{}', so it has no effect.{}",
                                     name, suggest_name(name, names)));
  }
  return settled;
}

std::string cuda_obstacle(const ProviderChoice& choice) {
  std::string obstacle;
  return open_backend(device_of(choice), obstacle) ? "" : obstacle;
}

std::shared_ptr<const Provider> make_cuda_provider(const ProviderChoice& choice) {
  const std::string& precision = choice.options.at("precision");
  return gpu::make_gpu_provider(cuda_backend(device_of(choice)),
                                {.memory_limit = *parse<size_t>(choice.options.at("gpu_mem_limit")),
                                 .searches = choice.options.at("cudnn_conv_algo_search") == "EXHAUSTIVE",
                                 .replays = choice.options.at("enable_cuda_graph") == "1",
                                 .allows_tf32 = choice.options.at("use_tf32") == "1",
                                 .precision = precision == "fp16"   ? DType::kFloat16
                                              : precision == "bf16" ? DType::kBFloat16
                                                                    : DType::kFloat32});
}

}  // namespace sardonyx
