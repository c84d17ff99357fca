#include "session/custom_nodes.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/platform/mutex.h"
#include "onnx/functions.h"
#include "ops/core/registry.h"
#include "session/stated_shapes.h"
#include "session/value_types.h"

namespace sardonyx {
namespace {

AttributeValue public_attribute(const Node& node, const Attribute& attribute) {
  return std::visit(
      [&]<class T>(const T& content) -> AttributeValue {
        if constexpr (requires { AttributeValue(std::in_place_type<T>, content); }) {
          return content;
        } else {
          fail(ErrorCode::kNotImplemented,
               "In {}: a custom operator cannot take the attribute '{}', which is {}.", node, attribute.name,
               describe_kind(attribute.content));
        }
      },
      attribute.content);
}

CustomNode public_node(const Node& node) {
  CustomNode described{node.domain, node.op_type, node.opset, node.name};
  for (const Attribute& attribute : node.attributes)
    described.attributes.emplace(attribute.name, public_attribute(node, attribute));
  for (const Wire* wire : node.inputs()) {
    described.inputs.push_back({wire ? wire->name : ""});
    described.constants.push_back(wire && wire->constant() ? Value(*wire->constant()) : Value());
  }
  for (const Wire* wire : node.outputs())
    described.outputs.push_back(wire ? Port{wire->name, type_of(wire->declared)} : Port{});
  return described;
}

/// A run's outputs must share no memory with its feeds, or with anything that the kernel keeps.
Value unshared(const Value& value) {
  if (value.kind() == Value::Kind::kMap)
    return Value::map(value.map_keys().clone(), value.map_values().clone());
  if (value.is_tensor()) return value.tensor().owner().use_count() == 1 ? value : value.tensor().clone();
  if (value.is_none()) return value;
  std::vector<Value> items;
  for (const Value& item : value.items())
    items.push_back(item.is_tensor() ? item.tensor().clone() : unshared(item));
  return Value::sequence(std::move(items));
}

void give_output(const KernelContext& context, size_t index, const Value& output) {
  if (!context.is_allocated(index)) return context.set_output(index, unshared(output));
  if (output.tensor().bytes() != context.output(index).bytes()) context.set_output(index, output);
}

class CustomOp final : public Op {
 public:
  CustomOp(const Node& node, CustomOperator definition)
      : definition_(std::move(definition)), node_(public_node(node)) {}

  /// The kernel sizes, in each run, the outputs whose shapes it has left open.
  void infer(ShapeContext& context) const override {
    const CustomKernel* kernel = kernel_for(context);
    for (size_t i = 0; i < context.output_count(); ++i)
      context.set_dtype(i, kernel ? kernel->output_types[i] : DType::kUndefined);
    if (kernel) shapes_.infer(context);
  }

  void compute(KernelContext& context) const override {
    const CustomKernel* kernel = made_;
    require(kernel != nullptr, "the types of its inputs are not known");
    std::vector<Value> inputs(context.input_count());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (context.has_input(i)) inputs[i] = context.input_value(i);
    }
    std::vector<Value> allocated(context.output_count());
    for (size_t i = 0; i < allocated.size(); ++i) {
      if (context.is_allocated(i)) allocated[i] = context.output(i);
    }
    const auto parallel_for = [&](int64_t count, const std::function<void(int64_t)>& body) {
      context.pool().for_each(count, [&](int64_t task, int /*thread*/) { body(task); });
    };
    const std::vector<Value> outputs = kernel->run({inputs, allocated, parallel_for});
    require(outputs.size() == context.output_count(), "its kernel gave {} outputs, but the node has {}",
            outputs.size(), context.output_count());
    shapes_.check(inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      check_output(i, outputs[i], kernel->output_types[i]);
      give_output(context, i, outputs[i]);
    }
  }

  bool is_deterministic() const override { return false; }

  /// Whether the kernel is made, and gives this output a type but no shape.
  bool leaves_shape_open(size_t index) const {
    const CustomKernel* kernel = made_;
    return kernel && kernel->output_types[index] != DType::kUndefined &&
           (kernel->output_shapes.empty() || !kernel->output_shapes[index]);
  }

 private:
  /// Rewriting has relied on the type: the kernel's, or else the file's.
  void check_output(size_t index, const Value& output, DType promised) const {
    if (!output.is_tensor()) return;
    const ValueType& stated = node_.outputs[index].type;
    const DType expected = promised == DType::kUndefined && !stated.content ? stated.dtype : promised;
    require(expected == DType::kUndefined || output.tensor().dtype() == expected,
            "its kernel gave {} for output {}, which must be {}", output.tensor().dtype(), index, expected);
    require(output.tensor().device() == kHost, "its kernel must give output {} on the host", index);
  }

  /// Null while the type of an input is unknown.
  const CustomKernel* kernel_for(const ShapeContext& context) const {
    if (const CustomKernel* kernel = made_) return kernel;
    CustomNode node = node_;
    LengthNames names;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!context.has_input(i)) continue;
      if (context.input(i).is_blank()) return nullptr;
      node.inputs[i].type = names.type_of(context.input(i));
    }
    const std::scoped_lock lock(mutex_);
    if (!made_) {
      kernel_ = definition_.make_kernel(node);
      require(kernel_.run != nullptr, "its kernel has no function to run");
      require(kernel_.output_types.size() == node.outputs.size(),
              "its kernel has {} outputs, but the node has {}", kernel_.output_types.size(),
              node.outputs.size());
      shapes_ = StatedShapes(node, kernel_);
      made_ = &kernel_;
    }
    return made_;
  }

  CustomOperator definition_;
  CustomNode node_;
  mutable Mutex mutex_;
  mutable CustomKernel kernel_;
  mutable StatedShapes shapes_;
  mutable std::atomic<const CustomKernel*> made_ = nullptr;
};

/// A custom operator in one program, which takes the file's word for the ranks that the kernel leaves open.
class RankGuessingOp final : public Op {
 public:
  explicit RankGuessingOp(const Node& node)
      : inner_(std::static_pointer_cast<const CustomOp>(node.op)), ranks_(node.outputs().size()) {
    for (size_t i = 0; i < ranks_.size(); ++i) {
      const Wire* wire = node.output(i);
      if (wire && !wire->uses().empty() && wire->declared && wire->declared->shape)
        ranks_[i] = wire->declared->shape->size();
    }
  }

  const std::shared_ptr<const CustomOp>& inner() const { return inner_; }
  bool guesses() const { return guesses_; }

  void infer(ShapeContext& context) const override {
    inner_->infer(context);
    for (size_t i = 0; i < ranks_.size(); ++i) {
      if (!has_guess(i)) continue;
      // An assumption that always holds makes the session ready to prepare the model again.
      if (assume({{}, [](std::span<const Ints> /*lists*/) { return true; }})) guesses_ = true;
      if (guesses_) context.set_shape(i, unknown_dims(ranks_[i]));
    }
  }

  void compute(KernelContext& context) const override {
    inner_->compute(context);
    for (size_t i = 0; i < ranks_.size() && guesses_; ++i) {
      if (!has_guess(i) || !context.has_output(i)) continue;
      if (!context.is_allocated(i) || context.output(i).rank() != ranks_[i]) throw WrongRank{};
    }
  }

  bool is_deterministic() const override { return false; }

 private:
  bool has_guess(size_t index) const { return ranks_[index] != 0 && inner_->leaves_shape_open(index); }

  std::shared_ptr<const CustomOp> inner_;
  /// Zero for no guess. Files often state the shape of a scalar where they mean none.
  std::vector<size_t> ranks_;
  /// Settled on loading.
  mutable std::atomic<bool> guesses_ = false;
};

}  // namespace

void set_rank_guessing(Graph& graph, bool guesses) {
  for (Node& node : graph.nodes()) {
    if (const auto* guessing = node.as<RankGuessingOp>()) node.op = std::shared_ptr(guessing->inner());
    if (guesses && node.as<CustomOp>()) node.op = share(new RankGuessingOp(node));
  }
}

bool guesses_ranks(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto* op = node.is_sealed ? node.as<RankGuessingOp>() : nullptr;
    return op && op->guesses();
  });
}

CustomNodes::CustomNodes(std::vector<CustomOperator> operators) {
  for (CustomOperator& each : operators) {
    const std::pair name(each.domain == "ai.onnx" ? "" : each.domain, each.op_type);
    if (!each.make_kernel)
      fail(ErrorCode::kInvalidArgument, "The custom operator '{}' has no function.", name.second);
    if (name.first == kInternalDomain || !operators_.emplace(name, std::move(each)).second)
      fail(ErrorCode::kInvalidArgument, "The domain '{}' cannot take another operator '{}'.", name.first,
           name.second);
  }
}

Model CustomNodes::applied_to(Model model) const {
  if (operators_.empty()) return model;
  // A function's attributes are settled only where it is called.
  inline_functions(model);
  bind(model.graph);
  return model;
}

void CustomNodes::bind(Graph& graph) const {
  for (Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) bind(*subgraph);
    const auto found = operators_.find({node.domain, node.op_type});
    if (found == operators_.end()) continue;
    node.op = share(new CustomOp(node, found->second));
    node.is_sealed = true;
  }
}

}  // namespace sardonyx
