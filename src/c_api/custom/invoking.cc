// Built-in operators that a custom one calls. Each runs as a model of one node.
#include <mutex>

#include "c_api/custom/attributes.h"
#include "c_api/custom/kernels.h"
#include "c_api/custom/node_model.h"
#include "c_api/run.h"
#include "c_api/table.h"

struct OrtOp {
  /// The type and the rank of each input, and whether each output is wanted.
  using Signature = std::pair<std::vector<std::pair<sardonyx::DType, size_t>>, std::vector<bool>>;

  /// Its inputs and outputs are only counted.
  sardonyx::CustomNode node;
  sardonyx::Environment threads;
  mutable std::mutex mutex;
  mutable std::map<Signature, sardonyx::Session> sessions;
};

namespace sardonyx::c_api {
namespace {

size_t count_from(int count, const char* what) {
  if (count < 0) refuse(std::string("The number of ") + what + " is negative.");
  return count;
}

Session load_node(const OrtOp& op, const OrtOp::Signature& signature) {
  CustomNode node = op.node;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto& [dtype, rank] = signature.first[i];
    if (dtype == DType::kUndefined) continue;
    node.inputs[i] = {"input_" + std::to_string(i), {.dtype = dtype, .shape = std::vector<Dimension>(rank)}};
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (signature.second[i]) node.outputs[i].name = "output_" + std::to_string(i);
  }
  const std::string model = model_of(node);
  return Session::from_bytes(std::as_bytes(std::span(model)),
                             {.environment = op.threads, .shares_threads = true});
}

Session session_for(const OrtOp& op, const OrtOp::Signature& signature) {
  const std::scoped_lock lock(op.mutex);
  const auto found = op.sessions.find(signature);
  if (found != op.sessions.end()) return found->second;
  return op.sessions.emplace(signature, load_node(op, signature)).first->second;
}

/// A null input or output is omitted.
void invoke_node(const OrtOp& op, std::span<const OrtValue* const> inputs,
                 std::span<OrtValue* const> outputs) {
  if (inputs.size() != op.node.inputs.size() || outputs.size() != op.node.outputs.size())
    refuse("The operator was made for other numbers of inputs and outputs.");
  OrtOp::Signature signature;
  std::vector<Value> feeds;
  for (const OrtValue* input : inputs) {
    signature.first.emplace_back(input ? input->tensor().dtype() : DType::kUndefined,
                                 input ? input->tensor().rank() : 0);
    if (input) feeds.push_back(input->value);
  }
  std::vector<Wanted> wanted;
  for (const OrtValue* output : outputs) {
    signature.second.push_back(output != nullptr);
    if (output) wanted.push_back({wanted.size(), *output});
  }
  run_session(session_for(op, signature), nullptr, std::move(feeds), wanted);
  auto result = wanted.begin();
  for (OrtValue* output : outputs) {
    if (!output) continue;
    if (!output->value.is_tensor()) *output = std::move(result->value);
    ++result;
  }
}

}  // namespace

void add_invoking_functions(Table& table) {
  // The inputs of each call settle the types, so the constraints are not needed.
  table.add("CreateOp", [](const OrtKernelInfo& info, Text op_type, Text domain, int opset, const char**,
                           const int*, int, const OrtOpAttr* const* attributes, int attribute_count,
                           int input_count, int output_count, OrtOp*& out) {
    CustomNode node{.domain = domain,
                    .op_type = op_type,
                    .opset = opset,
                    .inputs = std::vector<Port>(count_from(input_count, "inputs")),
                    .outputs = std::vector<Port>(count_from(output_count, "outputs"))};
    for (const OrtOpAttr* each :
         pointers_of(attributes, count_from(attribute_count, "attributes"), "attributes"))
      node.attributes[each->name] = each->value;
    out = new OrtOp{std::move(node), info.threads};
  });
  table.add("InvokeOp", [](const OrtKernelContext&, const OrtOp& op, const OrtValue* const* inputs,
                           int input_count, OrtValue* const* outputs, int output_count) {
    invoke_node(op, array_of(inputs, count_from(input_count, "inputs"), "inputs"),
                array_of(outputs, count_from(output_count, "outputs"), "outputs"));
  });
  table.add_release<OrtOp>("ReleaseOp");
}

}  // namespace sardonyx::c_api
