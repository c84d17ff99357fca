#include "c_api/custom/shapes.h"

#include "c_api/custom/attributes.h"
#include "c_api/table.h"
#include "c_api/types.h"

struct OrtShapeInferContext {
  /// Their addresses are lent to the caller.
  mutable std::vector<OrtTensorTypeAndShapeInfo> inputs;
  std::vector<OrtOpAttr> attributes;
  /// The API sets these through a constant pointer.
  mutable std::vector<sardonyx::ValueType> outputs;
};

namespace sardonyx::c_api {
namespace {

ValueType stated_type(const OrtTensorTypeAndShapeInfo& info) {
  // A scalar has no lengths to set, so the rank counts as stated in any case.
  std::vector<Dimension> shape(info.lengths.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis].name = info.names[axis];
    if (info.names[axis].empty() && info.lengths[axis] >= 0) shape[axis].length = info.lengths[axis];
  }
  return {.dtype = info.element_type == 0 ? DType::kUndefined : dtype_of(info.element_type), .shape = shape};
}

}  // namespace

std::vector<ValueType> inferred_types(const CustomNode& node,
                                      const std::function<bool(OrtShapeInferContext&)>& infer) {
  std::vector<ValueType> unknown(node.outputs.size());
  OrtShapeInferContext context{.outputs = unknown};
  for (const Port& input : node.inputs) {
    if (!input.name.empty() && !input.type.shape) return unknown;
    context.inputs.push_back(OrtTypeInfo(input.type).tensor.value_or(OrtTensorTypeAndShapeInfo{}));
  }
  for (const auto& [name, value] : node.attributes) context.attributes.push_back({name, value});
  return infer(context) ? context.outputs : unknown;
}

void add_shape_functions(Table& table) {
  using Context = OrtShapeInferContext;
  table.add("ShapeInferContext_GetInputCount",
            [](const Context& context, size_t& out) { out = context.inputs.size(); });
  table.add("ShapeInferContext_GetInputTypeShape",
            [](const Context& context, size_t index, OrtTensorTypeAndShapeInfo*& out) {
              if (index >= context.inputs.size())
                refuse("The node has no input " + std::to_string(index) + ".");
              out = &context.inputs[index];
            });
  table.add("ShapeInferContext_GetAttribute", [](const Context& context, Text name, const OrtOpAttr*& out) {
    const auto found = std::ranges::find(context.attributes, name, &OrtOpAttr::name);
    if (found == context.attributes.end()) refuse("The node has no attribute '" + name + "'.");
    out = &*found;
  });
  table.add("ShapeInferContext_SetOutputTypeShape",
            [](const Context& context, size_t index, const OrtTensorTypeAndShapeInfo& info) {
              if (index >= context.outputs.size())
                refuse("The node has no output " + std::to_string(index) + ".");
              context.outputs[index] = stated_type(info);
            });
}

}  // namespace sardonyx::c_api
