// Choosing providers, and listing them.
#include <algorithm>
#include <charconv>
#include <cstdint>

#include "c_api/key_values.h"
#include "c_api/memory.h"
#include "c_api/options.h"
#include "c_api/table.h"

struct OrtEnv;
struct OrtTensorRTProviderOptions;

struct OrtCUDAProviderOptionsV2 {
  sardonyx::ProviderChoice choice{"CUDAExecutionProvider"};
};
struct OrtTensorRTProviderOptionsV2 {
  sardonyx::ProviderChoice choice{"TensorrtExecutionProvider"};
};

/// Callers fill this in, so its layout is fixed. Theirs goes on, with fields that mean nothing here.
struct OrtCUDAProviderOptions {
  int device;
  int algorithm_search;
  size_t memory_limit;
  int arena_strategy;
  int copies_in_default_stream;
  int has_user_stream;
  void* user_stream;
};

/// Only the CPU is listed as a device, so these need no contents. A GPU is chosen by its provider's name.
struct OrtEpDevice {};
struct OrtHardwareDevice {};

namespace sardonyx::c_api {
namespace {

constexpr char kCpuName[] = "CPUExecutionProvider";
constexpr OrtHardwareDevice kProcessor;
constexpr OrtEpDevice kCpuDevice;
constexpr const OrtEpDevice* kDevices[] = {&kCpuDevice};

const OrtKeyValuePairs* no_pairs() {
  static const OrtKeyValuePairs pairs;
  return &pairs;
}

void set_entries(ProviderChoice& choice, const char* const* given_keys, const char* const* given_values,
                 size_t count) {
  const auto keys = pointers_of(given_keys, count, "keys");
  const auto values = pointers_of(given_values, count, "values");
  for (size_t i = 0; i < count; ++i) choice.options[keys[i]] = values[i];
}

std::string address_text(const void* pointer) { return std::to_string(reinterpret_cast<uintptr_t>(pointer)); }

ProviderChoice choice_of(const OrtCUDAProviderOptions& given) {
  // The search is left out. Its default there is the exhaustive one, so it does not show what the caller
  // wants.
  ProviderChoice choice = OrtCUDAProviderOptionsV2{}.choice;
  choice.options["device_id"] = std::to_string(given.device);
  if (given.memory_limit != 0) choice.options["gpu_mem_limit"] = std::to_string(given.memory_limit);
  if (given.has_user_stream) choice.options["user_compute_stream"] = address_text(given.user_stream);
  return choice;
}

struct OptionFunctionNames {
  const char *create, *update, *print, *set_pointer, *get_pointer, *append, *release;
};

template <class Options>
void add_provider_options(Table& table, const OptionFunctionNames& names) {
  table.add(names.create, [](Options*& out) { out = new Options; });
  table.add(names.update, [](Options& options, const char* const* keys, const char* const* values,
                             size_t count) { set_entries(options.choice, keys, values, count); });
  table.add(names.print, [](const Options& options, OrtAllocator& allocator, char*& out) {
    std::string text;
    for (const auto& [key, value] : options.choice.options)
      text += (text.empty() ? "" : ";") + key + "=" + value;
    out = hand_over(allocator, text);
  });
  table.add(names.set_pointer, [](Options& options, Text key, void* pointer) {
    options.choice.options[key] = address_text(pointer);
  });
  table.add(names.get_pointer, [](const Options& options, Text key, void*& out) {
    uintptr_t address = 0;
    if (const auto found = options.choice.options.find(key); found != options.choice.options.end())
      std::from_chars(found->second.data(), found->second.data() + found->second.size(), address);
    out = reinterpret_cast<void*>(address);
  });
  table.add(names.append, [](OrtSessionOptions& session, const Options& options) {
    append_provider(session, options.choice);
  });
  table.add_release<Options>(names.release);
}

void add_devices(Table& table) {
  table.add("GetEpDevices", [](const OrtEnv&, const OrtEpDevice* const*& out, size_t& count) {
    out = kDevices;
    count = std::size(kDevices);
  });
  table.add("SessionOptionsAppendExecutionProvider_V2",
            [](OrtSessionOptions& options, OrtEnv&, const OrtEpDevice* const* devices, size_t device_count,
               const char* const* keys, const char* const* values, size_t count) {
              if (pointers_of(devices, device_count, "devices").empty()) refuse("No device is given.");
              ProviderChoice choice{kCpuName};
              set_entries(choice, keys, values, count);
              append_provider(options, choice);
            });
  // Every policy would choose the one device.
  table.add("SessionOptionsSetEpSelectionPolicy", [](OrtSessionOptions&, int) {});
  table.add_plain("EpDevice_EpName", [](const OrtEpDevice*) -> const char* { return kCpuName; });
  table.add_plain("EpDevice_EpVendor", [](const OrtEpDevice*) { return "Sardonyx"; });
  table.add_plain("EpDevice_EpMetadata", [](const OrtEpDevice*) { return no_pairs(); });
  table.add_plain("EpDevice_EpOptions", [](const OrtEpDevice*) { return no_pairs(); });
  table.add_plain("EpDevice_Device", [](const OrtEpDevice*) { return &kProcessor; });
  table.add_plain("EpDevice_MemoryInfo", [](const OrtEpDevice*, int memory_type) {
    return memory_type == OrtMemoryInfo::kOrdinaryMemory ? &info_of(default_allocator()) : nullptr;
  });
  table.add_plain("HardwareDevice_Type", [](const OrtHardwareDevice*) { return OrtMemoryInfo::kCpu; });
  table.add_plain("HardwareDevice_Vendor", [](const OrtHardwareDevice*) { return ""; });
  table.add_plain("HardwareDevice_Metadata", [](const OrtHardwareDevice*) { return no_pairs(); });
  table.add_inert({"HardwareDevice_VendorId", "HardwareDevice_DeviceId"});
}

}  // namespace

void append_provider(OrtSessionOptions& options, const ProviderChoice& choice) {
  select_providers({choice}, false);
  options.options.providers.push_back(choice);
}

void add_provider_functions(Table& table) {
  table.add("GetAvailableProviders", [](char**& out, int& count) {
    const std::vector<std::string> names = available_providers();
    out = hand_over(default_allocator(), names);
    count = static_cast<int>(names.size());
  });
  table.add("ReleaseAvailableProviders", [](char** names, int count) {
    const ReturnTo release{&default_allocator()};
    for (int i = 0; names && i < count; ++i) release(names[i]);
    release(names);
  });
  table.add("SessionOptionsAppendExecutionProvider",
            [](OrtSessionOptions& options, Text name, const char* const* keys, const char* const* values,
               size_t count) {
              ProviderChoice choice{name.ends_with("ExecutionProvider") ? name : name + "ExecutionProvider"};
              if (std::ranges::count(all_providers(), choice.name) == 0)
                refuse("Sardonyx has no provider '" + name + "'.");
              set_entries(choice, keys, values, count);
              append_provider(options, choice);
            });
  table.add("SessionOptionsAppendExecutionProvider_CUDA",
            [](OrtSessionOptions& options, const OrtCUDAProviderOptions& given) {
              append_provider(options, choice_of(given));
            });
  table.add("SessionOptionsAppendExecutionProvider_TensorRT",
            [](OrtSessionOptions& options, const OrtTensorRTProviderOptions&) {
              append_provider(options, OrtTensorRTProviderOptionsV2{}.choice);
            });
  add_provider_options<OrtCUDAProviderOptionsV2>(
      table, {"CreateCUDAProviderOptions", "UpdateCUDAProviderOptions", "GetCUDAProviderOptionsAsString",
              "UpdateCUDAProviderOptionsWithValue", "GetCUDAProviderOptionsByName",
              "SessionOptionsAppendExecutionProvider_CUDA_V2", "ReleaseCUDAProviderOptions"});
  add_provider_options<OrtTensorRTProviderOptionsV2>(
      table,
      {"CreateTensorRTProviderOptions", "UpdateTensorRTProviderOptions", "GetTensorRTProviderOptionsAsString",
       "UpdateTensorRTProviderOptionsWithValue", "GetTensorRTProviderOptionsByName",
       "SessionOptionsAppendExecutionProvider_TensorRT_V2", "ReleaseTensorRTProviderOptions"});
  add_devices(table);
}

}  // namespace sardonyx::c_api
