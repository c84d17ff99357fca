#include "c_api/custom/kernels.h"

#include <algorithm>

#include "c_api/environment.h"
#include "c_api/key_values.h"
#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/types.h"

struct OrtSyncStream;

namespace sardonyx::c_api {
namespace {

template <class T>
const T& attribute_of(const OrtKernelInfo& info, const std::string& name) {
  const auto found = info.node.attributes.find(name);
  if (found == info.node.attributes.end())
    throw Error(ErrorCode::kFail, "The node has no attribute '" + name + "'.");
  const T* value = std::get_if<T>(&found->second);
  if (!value) throw Error(ErrorCode::kFail, "The attribute '" + name + "' has another type.");
  return *value;
}

template <class T>
void add_numbers(Table& table, const char* one_function, const char* list_function) {
  table.add(one_function,
            [](const OrtKernelInfo& info, Text name, T& out) { out = attribute_of<T>(info, name); });
  table.add(list_function, [](const OrtKernelInfo& info, Text name, T* buffer, size_t& size) {
    fill_buffer<T>(attribute_of<std::vector<T>>(info, name), buffer, size);
  });
}

void add_attributes(Table& table) {
  add_numbers<float>(table, "KernelInfoGetAttribute_float", "KernelInfoGetAttributeArray_float");
  add_numbers<int64_t>(table, "KernelInfoGetAttribute_int64", "KernelInfoGetAttributeArray_int64");
  table.add("KernelInfoGetAttribute_string",
            [](const OrtKernelInfo& info, Text name, char* buffer, size_t& size) {
              fill_text(attribute_of<std::string>(info, name), buffer, size);
            });
  table.add("KernelInfoGetAttributeArray_string",
            [](const OrtKernelInfo& info, Text name, OrtAllocator& allocator, char*** out, size_t& count) {
              const auto& texts = attribute_of<std::vector<std::string>>(info, name);
              if (out) *out = hand_over(allocator, texts);
              count = texts.size();
            });
  table.add("KernelInfoGetAttribute_tensor",
            [](const OrtKernelInfo& info, Text name, OrtAllocator& allocator, OrtValue*& out) {
              out = new OrtValue(copy_of(from_engine(attribute_of<Tensor>(info, name)).tensor(), allocator));
            });
}

template <std::vector<Port> CustomNode::* kPorts>
void add_node_ports(Table& table, const char* count_function, const char* name_function,
                    const char* type_function) {
  static constexpr auto kPortAt = [](const OrtKernelInfo& info, size_t index) -> const Port& {
    if (index >= (info.node.*kPorts).size())
      refuse("The node has no input or output " + std::to_string(index) + ".");
    return (info.node.*kPorts)[index];
  };
  table.add(count_function, [](const OrtKernelInfo& info, size_t& out) { out = (info.node.*kPorts).size(); });
  table.add(name_function, [](const OrtKernelInfo& info, size_t index, char* buffer, size_t& size) {
    fill_text(kPortAt(info, index).name, buffer, size);
  });
  table.add(type_function, [](const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(kPortAt(info, index).type);
  });
}

template <std::string CustomNode::* kField>
void add_node_text(Table& table, const char* name) {
  table.add(name, [](const OrtKernelInfo& info, char* buffer, size_t& size) {
    fill_text(info.node.*kField, buffer, size);
  });
}

const OrtValue* value_or_null(const std::vector<OrtValue>& values, size_t index) {
  return index < values.size() && !values[index].value.is_none() ? &values[index] : nullptr;
}

void add_nodes(Table& table) {
  add_node_ports<&CustomNode::inputs>(table, "KernelInfo_GetInputCount", "KernelInfo_GetInputName",
                                      "KernelInfo_GetInputTypeInfo");
  add_node_ports<&CustomNode::outputs>(table, "KernelInfo_GetOutputCount", "KernelInfo_GetOutputName",
                                       "KernelInfo_GetOutputTypeInfo");
  add_node_text<&CustomNode::name>(table, "KernelInfo_GetNodeName");
  add_node_text<&CustomNode::domain>(table, "KernelInfo_GetOperatorDomain");
  add_node_text<&CustomNode::op_type>(table, "KernelInfo_GetOperatorType");
  table.add("KernelInfo_GetOperatorSinceVersion",
            [](const OrtKernelInfo& info, int& out) { out = info.since_version; });
  table.add("KernelInfoGetConstantInput_tensor",
            [](const OrtKernelInfo& info, size_t index, int& is_constant, const OrtValue*& out) {
              out = value_or_null(info.constants, index);
              is_constant = out != nullptr;
            });
  table.add("KernelInfo_GetConfigEntries", [](const OrtKernelInfo& info, OrtKeyValuePairs*& out) {
    out = new OrtKeyValuePairs(info.config);
  });
  table.add("KernelInfo_GetLogger",
            [](const OrtKernelInfo& info, const OrtLogger*& out) { out = &info.logger; });
  table.add("KernelInfoGetAllocator",
            [](const OrtKernelInfo&, int, OrtAllocator*& out) { out = &default_allocator(); });
  table.add("CopyKernelInfo",
            [](const OrtKernelInfo& info, OrtKernelInfo*& out) { out = new OrtKernelInfo(info); });
  table.add_release<OrtKernelInfo>("ReleaseKernelInfo");
}

/// Null for an output that the node omits.
OrtValue* output_of(OrtKernelContext& context, size_t index, const Shape& shape) {
  if (index >= context.outputs.size() || context.info.node.outputs[index].name.empty()) return nullptr;
  OrtValue& output = context.outputs[index];
  if (output.value.is_none()) {
    const Value& ready = context.call.outputs[index];
    const bool suits = ready.is_tensor() && ready.tensor().shape() == shape && suits_engine(ready.tensor());
    output =
        suits ? OrtValue{ready} : allocate_value(default_allocator(), context.output_types[index], shape);
  }
  if (output.tensor().shape() != shape)
    refuse("Output " + std::to_string(index) + " already has another shape.");
  return &output;
}

void add_contexts(Table& table) {
  using Context = OrtKernelContext;
  table.add("KernelContext_GetInputCount",
            [](const Context& context, size_t& out) { out = context.inputs.size(); });
  table.add("KernelContext_GetOutputCount",
            [](const Context& context, size_t& out) { out = context.outputs.size(); });
  table.add("KernelContext_GetInput", [](const Context& context, size_t index, const OrtValue*& out) {
    out = value_or_null(context.inputs, index);
  });
  table.add("KernelContext_GetOutput",
            [](Context& context, size_t index, const int64_t* lengths, size_t rank, OrtValue*& out) {
              const auto shape = array_of(lengths, rank, "lengths");
              out = output_of(context, index, {shape.begin(), shape.end()});
            });
  table.add("KernelContext_GetLogger",
            [](const Context& context, const OrtLogger*& out) { out = &context.info.logger; });
  table.add("KernelContext_GetAllocator",
            [](const Context&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
              if (memory.device() != kHost) refuse("Custom operators run on the CPU.");
              out = &default_allocator();
            });
  // The kernel frees it through the allocator above.
  table.add("KernelContext_GetScratchBuffer",
            [](const Context&, const OrtMemoryInfo& memory, size_t bytes, void*& out) {
              if (memory.device() != kHost) refuse("Custom operators run on the CPU.");
              out = bytes == 0 ? nullptr : allocate_bytes(default_allocator(), bytes);
            });
  // The run's caller lends a kernel no memory of its own, and the CPU has no streams.
  table.add("KernelContext_GetPreallocatedOutput", [](const Context& context, size_t index, OrtValue*& out) {
    if (index >= context.outputs.size()) refuse("The node has no output " + std::to_string(index) + ".");
    out = nullptr;
  });
  table.add("KernelContext_GetSyncStream", [](const Context&, OrtSyncStream*& out) { out = nullptr; });
  table.add("KernelContext_GetResource", [](const Context&, int, int, void*& out) {
    out = nullptr;
    refuse("Custom operators run on the CPU, which has no resources to offer.");
  });
  table.add("KernelContext_GetGPUComputeStream", [](const Context&, void*& out) { out = nullptr; });
  table.add("KernelContext_ParallelFor", [](const Context& context, void (*body)(void*, size_t), size_t count,
                                            size_t batches, void* state) {
    if (!body) refuse("KernelContext_ParallelFor needs a function.");
    const size_t size = batches == 0 ? 1 : (count + batches - 1) / batches;
    context.call.parallel_for(count == 0 ? 0 : static_cast<int64_t>((count + size - 1) / size),
                              [&](int64_t batch) {
                                for (size_t i = batch * size; i < std::min(count, (batch + 1) * size); ++i)
                                  body(state, i);
                              });
  });
}

void add_loggers(Table& table) {
  table.add("Logger_LogMessage", [](const OrtLogger& log, int level, Text message, const char*, int,
                                    const char*) { log.logger.write(severity_of(level), message); });
  table.add("Logger_GetLoggingSeverityLevel", [](const OrtLogger& log, int& out) {
    out = 0;
    while (!log.logger.shows(static_cast<Severity>(out))) ++out;
  });
}

}  // namespace

void add_kernel_functions(Table& table) {
  add_attributes(table);
  add_nodes(table);
  add_contexts(table);
  add_loggers(table);
}

}  // namespace sardonyx::c_api
