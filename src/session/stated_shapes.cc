#include "session/stated_shapes.h"

#include "base/error.h"
#include "session/value_types.h"

namespace sardonyx {
namespace {

/// The lengths that names stand for.
class Naming {
 public:
  /// Whether the shape is sure to be as stated. A name that is new takes the length at its place.
  bool match(const CustomShape& stated, const std::optional<Dims>& shape) {
    if (!stated) return true;
    if (!shape || shape->size() != stated->size()) return false;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if (length_of((*stated)[axis], (*shape)[axis]) != (*shape)[axis]) return false;
    }
    return true;
  }

  Dim length_of(const Dimension& stated, const Dim& if_new) {
    if (stated.length) return *stated.length;
    return stated.name.empty() ? if_new : lengths_.try_emplace(stated.name, if_new).first->second;
  }

  std::string describe(const std::vector<Dimension>& stated) {
    Dims shape;
    for (const Dimension& each : stated) shape.push_back(length_of(each, Dim::symbol(each.name, 1)));
    return to_string(shape);
  }

 private:
  std::map<std::string, Dim> lengths_;
};

std::optional<Dims> shape_if_tensor(const Value& value) {
  return value.is_tensor() ? std::optional(to_dims(value.tensor().shape())) : std::nullopt;
}

}  // namespace

ValueType LengthNames::type_of(const Fact& fact) {
  ValueType type = sardonyx::type_of(fact);
  if (!type.shape || !fact.shape) return type;
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    if (Dimension& dimension = (*type.shape)[axis]; !dimension.length)
      dimension.name = name_of((*fact.shape)[axis]);
  }
  return type;
}

std::string LengthNames::name_of(const Dim& length) {
  for (const auto& [name, other] : named_) {
    if (other == length) return name;
  }
  std::string name = length.name();
  while (name.empty() || named_.contains(name)) name += format_text("#{}", named_.size());
  named_.emplace(name, length);
  return name;
}

StatedShapes::StatedShapes(const CustomNode& node, const CustomKernel& kernel)
    : outputs_(kernel.output_shapes) {
  if (outputs_.empty()) return;
  require(outputs_.size() == node.outputs.size(), "its kernel states {} shapes, but the node has {} outputs",
          outputs_.size(), node.outputs.size());
  for (const Port& input : node.inputs) inputs_.push_back(input.type.shape);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    CustomShape& shape = outputs_[i];
    if (node.outputs[i].name.empty() || kernel.output_types[i] == DType::kUndefined) shape.reset();
    if (!shape) continue;
    for (const Dimension& each : *shape)
      require(each.length.value_or(0) >= 0, "its kernel states a negative length for output {}", i);
  }
}

void StatedShapes::infer(ShapeContext& context) const {
  Naming naming;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (context.has_input(i) && !naming.match(inputs_[i], context.input(i).shape)) return;
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const CustomShape& stated = outputs_[i];
    if (!stated) continue;
    Dims shape;
    for (const Dimension& each : *stated) shape.push_back(naming.length_of(each, Dim::unknown()));
    context.set_shape(i, std::move(shape));
  }
}

void StatedShapes::check(std::span<const Value> inputs, std::span<const Value> outputs) const {
  Naming naming;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!naming.match(inputs_[i], shape_if_tensor(inputs[i]))) return;
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const CustomShape& stated = outputs_[i];
    const std::optional<Dims> shape = shape_if_tensor(outputs[i]);
    if (!stated || naming.match(stated, shape)) continue;
    fail(ErrorCode::kFail, "its kernel gave {} for output {}, but had stated the shape {}",
         shape ? to_string(*shape) : "no tensor", i, naming.describe(*stated));
  }
}

}  // namespace sardonyx
