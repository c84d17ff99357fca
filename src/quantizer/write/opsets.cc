#include "quantizer/write/opsets.h"

#include <algorithm>

#include "base/convert.h"
#include "base/error.h"
#include "passes/core/arguments.h"
#include "quantizer/scopes.h"

namespace sardonyx::quantizer {
namespace {

void remove_attribute(Node& node, std::string_view name) {
  std::erase_if(node.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

/// Takes one node through the changes of each opset in turn.
class Upgrade {
 public:
  Upgrade(const Scope& scope, Node& node) : scope_(scope), graph_(scope.graph), node_(node) {}

  void step_to(int opset) {
    if (opset == 9) to_opset_9();
    if (opset == 10) to_opset_10();
    if (opset == 11) to_opset_11();
    if (opset == 12 && is("Dropout")) move_to_input("ratio", 1, DType::kFloat32);
    if (opset == 13) to_opset_13();
    if (opset == 14 && is("BatchNormalization")) require(node_.outputs().size() == 1, "it is for training");
    if (opset == 16 && is("RoiAlign"))
      set("coordinate_transformation_mode", std::string("output_half_pixel"));
    if (opset == 18) to_opset_18();
    if (opset == 20) to_opset_20();
    if (opset == 21) require(!is("GroupNormalization"), "its scales are for groups, not channels");
  }

 private:
  bool is(std::string_view type) const { return node_.op_type == type; }
  void set(std::string_view name, Attribute::Content content) {
    set_attribute(node_.attributes, name, std::move(content));
  }
  void set_input(size_t index, Tensor value) {
    graph_.set_input(node_, index, graph_.add_constant(std::move(value)));
  }

  void move_to_input(std::string_view name, size_t index, DType dtype = DType::kInt64) {
    const Attribute* attribute = find_attribute(node_.attributes, name);
    if (!attribute) return;
    if (const auto* list = std::get_if<Ints>(&attribute->content)) {
      if (!list->empty()) set_input(index, ints_tensor(*list));
    } else if (const auto* reals = std::get_if<std::vector<float>>(&attribute->content)) {
      set_input(index, Tensor::of({std::ssize(*reals)}, *reals));
    } else {
      require(dtype != DType::kUndefined, "the type of its input is not known");
      set_input(index, scalar_tensor(dtype, attribute_or(node_, name, 0.0F)));
    }
    remove_attribute(node_, name);
  }

  void to_opset_9() {
    require(!is("Scan"), "it has a batch axis");
    if (is("Upsample")) move_to_input("scales", 1);
    if (is("BatchNormalization")) {
      require(attribute_or<int64_t>(node_, "spatial", 1) == 1, "it is not spatial");
      remove_attribute(node_, "spatial");
    }
  }

  void to_opset_10() {
    if (is("Slice")) {
      move_to_input("starts", 1);
      move_to_input("ends", 2);
      move_to_input("axes", 3);
    } else if (is("TopK")) {
      set_input(1, ints_tensor({attribute_or<int64_t>(node_, "k", 0)}));
      remove_attribute(node_, "k");
    } else if (is("Dropout")) {
      require(!node_.output(1) || node_.output(1)->is_unused(), "its mask would change its type");
      if (node_.output(1)) node_.output(1)->declared.reset();
    }
  }

  void to_opset_11() {
    if (is("Clip")) {
      move_to_input("min", 1, node_.input(0)->fact.dtype);
      move_to_input("max", 2, node_.input(0)->fact.dtype);
    } else if (is("Pad")) {
      move_to_input("pads", 1);
      move_to_input("value", 2, node_.input(0)->fact.dtype);
    } else if (is("Scatter")) {
      node_.op_type = "ScatterElements";
    } else if (is("Resize") || is("Upsample")) {
      if (attribute_or<std::string>(node_, "mode", "nearest") == "nearest")
        set("nearest_mode", old_nearest_mode());
      set("coordinate_transformation_mode", std::string("asymmetric"));
      node_.op_type = "Resize";
      graph_.set_input(node_, 2, node_.input(1));
      set_input(1, Tensor(DType::kFloat32, {0}));
    }
  }

  /// Opset 10 rounds positions down where it enlarges, and up where it shrinks.
  std::string old_nearest_mode() const {
    if (is("Upsample")) return "floor";
    const Tensor* scales = stored_value(scope_, node_.input(1));
    require(scales != nullptr, "its scales are computed");
    const std::vector<double> factors = to_doubles(*scales);
    const bool shrinks = std::ranges::any_of(factors, [](double factor) { return factor < 1; });
    require(!shrinks || std::ranges::max(factors) <= 1, "it both shrinks and enlarges");
    return shrinks ? "ceil" : "floor";
  }

  void to_opset_13() {
    if (is("Squeeze") || is("Unsqueeze") || is("ReduceSum")) move_to_input("axes", 1);
    if (is("Split")) move_to_input("split", 1);
    if (is("Softmax") || is("LogSoftmax") || is("Hardmax")) work_on_one_axis();
    if (!is("Resize")) return;
    require(attribute_or<std::string>(node_, "coordinate_transformation_mode", "") != "tf_half_pixel_for_nn",
            "its coordinate_transformation_mode is gone");
    for (const size_t input : {1, 2}) {
      const Tensor* given = stored_value(scope_, node_.input(input));
      if (given && given->size() == 0) graph_.set_input(node_, input, nullptr);
    }
  }

  /// The old form works on all axes from `axis` on.
  void work_on_one_axis() {
    const auto axis = attribute_or<int64_t>(node_, "axis", 1);
    set("axis", int64_t{-1});
    Wire* input = node_.input(0);
    const std::optional<Dims>& shape = input->fact.shape;
    if (axis == -1 || (shape && axis + 1 == std::ssize(*shape))) return;
    const auto add = [&](const char* op_type, const Wires& inputs, Attributes attributes = {}) {
      Wire* output = graph_.add_wire();
      output->fact = Fact::tensor(input->fact.dtype);
      graph_.add_node({.op_type = op_type, .attributes = std::move(attributes)}, inputs, {output}, &node_);
      return output;
    };
    Wire* rows = add(node_.op_type.c_str(), {add("Flatten", {input}, {{"axis", axis}})});
    Wire* lengths = add("Shape", {input});
    lengths->fact.dtype = DType::kInt64;
    node_.op_type = "Reshape";
    node_.attributes.clear();
    graph_.set_input(node_, 0, rows);
    graph_.set_input(node_, 1, lengths);
  }

  void to_opset_18() {
    if (node_.op_type.starts_with("Reduce") && !is("ReduceSum")) move_to_input("axes", 1);
    if (is("Split") && !node_.input(1)) set("num_outputs", int64_t{std::ssize(node_.outputs())});
  }

  void to_opset_20() {
    if (is("DFT")) {
      set_input(2,
                scalar_tensor(DType::kInt64, static_cast<double>(attribute_or<int64_t>(node_, "axis", 1))));
      remove_attribute(node_, "axis");
    } else if (is("GridSample")) {
      const auto mode = attribute_or<std::string>(node_, "mode", "bilinear");
      set("mode", mode.starts_with("bi") ? mode.substr(2) : mode);
    }
  }

  const Scope& scope_;
  Graph& graph_;
  Node& node_;
};

int64_t first_ir_version(int opset) {
  if (opset >= 21) return 10;
  if (opset >= 19) return 9;
  return opset >= 12 ? 7 : 6;
}

}  // namespace

void raise_opset(Model& model, int opset) {
  constexpr int kOldestOpset = 7;
  const int old = model.opsets.try_emplace("", opset).first->second;
  if (old >= opset) return;
  if (old < kOldestOpset)
    fail(ErrorCode::kNotImplemented, "The model has opset {}, but quantising needs at least {}.", old,
         kOldestOpset);
  for (const Scope& scope : scopes_of(model.graph)) {
    for (Node& node : scope.graph.nodes()) {
      if (!node.domain.empty()) continue;
      try {
        for (int step = old + 1; step <= opset; ++step) Upgrade(scope, node).step_to(step);
      } catch (const Error& error) {
        fail(ErrorCode::kNotImplemented, "These codes need opset {}, to which {} cannot be brought: {}.",
             opset, node, error.what());
      }
    }
    for (Node& node : scope.graph.nodes()) {
      if (node.domain.empty()) node.opset = opset;
    }
  }
  model.opsets[""] = opset;
  model.ir_version = std::max(model.ir_version, first_ir_version(opset));
}

}  // namespace sardonyx::quantizer
