#include "fuzz/mutator.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "base/convert.h"
#include "base/copy.h"
#include "base/dtype.h"
#include "onnx/read/message.h"
#include "onnx/read/model_reader.h"
#include "onnx/write/model_writer.h"

namespace sardonyx::fuzz {
namespace {

constexpr int64_t kMostElements = 8192;

class Dice {
 public:
  explicit Dice(uint32_t seed) : bits_(seed) {}

  size_t below(size_t count) { return bits_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  template <class Items>
  auto& among(Items& items) {
    return items[below(std::size(items))];
  }

  int64_t integer_for(int64_t old) {
    const auto near = static_cast<uint64_t>(below(3)) - 1;
    switch (below(8)) {
      case 0: return static_cast<int64_t>(old + near);
      case 1: return static_cast<int64_t>(-static_cast<uint64_t>(old) + near);
      case 2: return static_cast<int64_t>((uint64_t{1} << 63) + near);
      case 3: return static_cast<int64_t>(((uint64_t{1} << (30 + below(33))) + near) * (one_in(3) ? -1 : 1));
      case 4: return static_cast<int64_t>(below(70));
      default: return static_cast<int64_t>(below(8)) - 2;
    }
  }

  float real() {
    static constexpr float kReals[] = {0,    1,     -1,    0.5F,  2.5F,   -3,       1e-40F,    1e-9F,
                                       3e9F, -3e9F, 1e19F, 3e38F, -3e38F, INFINITY, -INFINITY, NAN};
    return among(kReals);
  }

  int64_t length_for(int64_t old) {
    if (one_in(3)) return std::max<int64_t>(0, old + (one_in(2) ? 1 : -1));
    return static_cast<int64_t>(below(one_in(4) ? 70 : 4));
  }

 private:
  std::mt19937_64 bits_;
};

/// Repeats or cuts the elements to fill another shape.
Tensor refilled(const Tensor& old, Shape shape) {
  if (element_count(shape) > kMostElements) return old;
  Tensor tensor = zeros(old.dtype(), std::move(shape));
  for (int64_t at = 0; old.size() > 0 && at < tensor.size(); at += old.size())
    copy_elements(old, 0, tensor, at, std::min(old.size(), tensor.size() - at));
  return tensor;
}

class ModelMutator {
 public:
  ModelMutator(Model& model, Dice& dice) : model_(model), dice_(dice) {
    collect(model.graph);
    for (Function& function : model.functions) collect(function.body);
  }

  void mutate() {
    const size_t kind = dice_.below(19);
    if (kind < 6 && !attributes_.empty()) {
      std::visit([&](auto& content) { change(content); }, dice_.among(attributes_)->content);
    } else if (kind < 13 && !tensors_.empty()) {
      change(*dice_.among(tensors_));
    } else if (kind < 16 && !tensors_.empty()) {
      change_everywhere();
    } else if (kind < 18 && !nodes_.empty()) {
      const auto [graph, node] = dice_.among(nodes_);
      reconnect(*graph, *node);
    } else if (model_.opsets.contains("")) {
      model_.opsets[""] = 1 + static_cast<int>(dice_.below(26));
    }
  }

  /// Declares each input like its default value, which may have changed.
  void redeclare() {
    const bool omits_ranks = dice_.one_in(8);
    for (Wire* input : model_.graph.inputs()) {
      if (!input->default_value) continue;
      input->declared = Fact::of(*input->default_value).without_values();
      if (omits_ranks) input->declared->shape.reset();
    }
  }

 private:
  void collect(Graph& graph) {
    for (Wire& wire : graph.wires()) {
      if (wire.default_value) tensors_.push_back(&*wire.default_value);
      if (wire.fact.constant) tensors_.push_back(&*wire.fact.constant);
    }
    for (Node& node : graph.nodes()) {
      nodes_.emplace_back(&graph, &node);
      for (Attribute& attribute : node.attributes) attributes_.push_back(&attribute);
      for (Graph* subgraph : node.subgraphs()) collect(*subgraph);
    }
  }

  void change(int64_t& value) { value = dice_.integer_for(value); }
  void change(float& value) { value = dice_.real(); }
  void change(std::string& text) {
    static constexpr std::string_view kWords[] = {"SAME_UPPER", "SAME_LOWER",   "VALID",   "linear",
                                                  "cubic",      "nearest",      "reflect", "wrap",
                                                  "edge",       "bidirectional"};
    static constexpr std::string_view kLetters = "abij.,->()[]{}*+?|\\^$019 \xff\xc3\xf0";
    if (dice_.one_in(3)) {
      text = dice_.among(kWords);
    } else {
      text.replace(dice_.below(text.size() + 1), dice_.below(2), dice_.below(3), dice_.among(kLetters));
    }
  }

  template <class T>
  void change(std::vector<T>& items) {
    if (items.empty()) return;
    switch (dice_.below(12)) {
      case 0: items.pop_back(); break;
      case 1: items.push_back(dice_.among(items)); break;
      case 2: items.resize(dice_.below(items.size())); break;
      case 3:
        change(items.front());
        std::ranges::fill(items, T(items.front()));
        break;
      default: change(dice_.among(items));
    }
  }

  void change(Tensor& tensor) {
    const bool holds_indices = is_integer(tensor.dtype()) && bit_width(tensor.dtype()) >= 32;
    if (tensor.size() > 0 && dice_.below(4) < (holds_indices ? 3 : 1)) return change_element(tensor);
    if (dice_.one_in(10)) return retype(tensor, any_type());
    Shape shape = tensor.shape();
    if (shape.empty() || dice_.one_in(6)) {
      shape.insert(shape.begin() + std::ssize(shape) * dice_.one_in(2), dice_.length_for(1));
    } else if (dice_.one_in(5)) {
      shape.erase(shape.begin() + static_cast<int64_t>(dice_.below(shape.size())));
    } else {
      int64_t& length = dice_.among(shape);
      // An empty tensor can have enormous axes at no cost.
      length = tensor.size() == 0 && length > 0 ? int64_t{1} << dice_.below(50) : dice_.length_for(length);
    }
    tensor = refilled(tensor, std::move(shape));
  }

  template <class Other>
  void change(Other&) {}

  void change_element(Tensor& tensor) {
    const auto at = static_cast<int64_t>(dice_.below(tensor.size()));
    if (tensor.dtype() == DType::kString) return change(tensor.data<std::string>()[at]);
    const Tensor value = is_float(tensor.dtype())
                             ? Tensor::of<float>({1}, {dice_.real()})
                             : Tensor::of<int64_t>({1}, {dice_.integer_for(tensor.size())});
    copy_elements(converted(value, tensor.dtype()), 0, tensor, at, 1);
  }

  DType any_type() {
    return dtype_from_onnx(1 + static_cast<int64_t>(dice_.below(dice_.one_in(3) ? 28 : 12)));
  }

  static void retype(Tensor& tensor, DType dtype) {
    const bool is_text = dtype == DType::kString || tensor.dtype() == DType::kString;
    tensor = is_text ? zeros(dtype, tensor.shape()) : converted(tensor, dtype);
  }

  /// Changes one length or one type in all tensors alike, so that they still fit together.
  void change_everywhere() {
    const Tensor example = *dice_.among(tensors_);
    if (example.rank() == 0 || dice_.one_in(5)) {
      const DType dtype = any_type();
      for (Tensor* tensor : tensors_) {
        if (tensor->dtype() == example.dtype()) retype(*tensor, dtype);
      }
      return;
    }
    const int64_t old = dice_.among(example.shape());
    const int64_t length = dice_.length_for(old);
    for (Tensor* tensor : tensors_) {
      Shape shape = tensor->shape();
      std::ranges::replace(shape, old, length);
      *tensor = refilled(*tensor, std::move(shape));
    }
  }

  void reconnect(Graph& graph, Node& node) {
    const size_t count = node.inputs().size() - node.capture_count;
    if (count == 0) return;
    Wires sources{nullptr};
    for (Wire& wire : graph.wires()) sources.push_back(&wire);
    if (dice_.one_in(4)) return graph.erase_input(node, count - 1);
    const size_t index = dice_.below(count + (node.capture_count == 0 ? 1 : 0));
    graph.set_input(node, index, dice_.one_in(4) ? nullptr : dice_.among(sources));
  }

  Model& model_;
  Dice& dice_;
  std::vector<std::pair<Graph*, Node*>> nodes_;
  std::vector<Attribute*> attributes_;
  std::vector<Tensor*> tensors_;
};

/// Kernels that pack their weights are chosen only where those are constants.
void freeze_weights(Graph& graph, Dice& dice) {
  const Wires inputs = graph.inputs();
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i]->default_value && !dice.one_in(6)) graph.freeze_input(inputs[i], *inputs[i]->default_value);
  }
}

/// Omits an output of the last node, or adds one.
void change_outputs(Graph& graph, Dice& dice) {
  if (graph.nodes().empty()) return;
  Node& node = graph.nodes().back();
  const NodeInfo info = node;
  const Wires inputs = node.inputs();
  Wires outputs = node.outputs();
  if (outputs.empty() || dice.one_in(2)) {
    outputs.push_back(graph.add_wire("added"));
    graph.add_output({"added", outputs.back()});
  } else {
    const Wire* omitted = std::exchange(dice.among(outputs), nullptr);
    for (GraphOutput& output : graph.take_outputs()) {
      if (output.wire != omitted) graph.add_output(std::move(output));
    }
  }
  graph.erase(node);
  graph.add_node(info, inputs, outputs);
}

/// Loading forgives the faults of a branch, so its nodes reach the passes and kernels unchecked.
Graph in_branches(Graph graph) {
  Graph outer;
  Wires inputs{outer.add_wire("condition")};
  inputs[0]->default_value = Tensor::of<bool>({}, {true});
  inputs[0]->declared = Fact::tensor(DType::kBool, Dims{});
  for (Wire* inner : graph.inputs()) {
    inputs.push_back(outer.add_wire(inner->name));
    inputs.back()->declared = inner->declared;
    inputs.back()->default_value = std::exchange(inner->default_value, std::nullopt);
  }
  for (Wire* input : inputs) outer.add_input(input);
  Wires outputs;
  for (const GraphOutput& output : graph.outputs()) {
    outputs.push_back(outer.add_wire("chosen_" + output.name));
    outer.add_output({outputs.back()->name, outputs.back()});
  }
  NodeInfo choice{.op_type = "If", .capture_count = graph.inputs().size()};
  choice.attributes.emplace_back("else_branch", std::make_shared<Graph>(graph.clone()));
  choice.attributes.emplace_back("then_branch", std::make_shared<Graph>(std::move(graph)));
  outer.add_node(std::move(choice), inputs, outputs);
  return outer;
}

std::vector<Message> fields_of(std::string_view encoded) try {
  std::vector<Message> fields;
  for (Message message(encoded); message.next();) fields.push_back(message);
  return fields;
} catch (const Error&) {
  return {};
}

std::string with_changed_field(std::string_view encoded, Dice& dice) {
  const std::vector<Message> fields = fields_of(encoded);
  if (fields.empty()) {
    std::string text(encoded);
    return text.replace(dice.below(text.size() + 1), dice.below(2), dice.below(2),
                        static_cast<char>(dice.below(dice.one_in(2) ? 4 : 256)));
  }
  // Most of what matters is deep inside the longer fields.
  const Message& field = std::max(dice.among(fields), dice.among(fields), [](const auto& a, const auto& b) {
    return a.encoded().size() < b.encoded().size();
  });
  const size_t start = field.encoded().data() - encoded.data();
  MessageWriter writer;
  writer.append(encoded.substr(0, start));
  if (dice.one_in(6)) {
    for (size_t copies = dice.below(2) * 2; copies > 0; --copies) writer.append(dice.among(fields).encoded());
  } else if (field.is_bytes()) {
    writer.bytes(field.field(), with_changed_field(field.bytes(), dice));
  } else {
    writer.integer(field.field(), dice.integer_for(static_cast<int64_t>(dice.below(24))));
  }
  writer.append(encoded.substr(start + field.encoded().size()));
  return writer.joined();
}

}  // namespace

std::string mutate_model(Bytes bytes, uint32_t seed) try {
  Dice dice(seed);
  Model model = read_model_bytes(bytes);
  ModelMutator mutator(model, dice);
  do {
    mutator.mutate();
  } while (dice.one_in(3));
  mutator.redeclare();
  if (dice.one_in(2))
    model.model_version = static_cast<int64_t>(dice.below(64) & (dice.one_in(4) ? 63 : dice.below(64)));
  if (dice.one_in(3)) freeze_weights(model.graph, dice);
  if (dice.one_in(10)) change_outputs(model.graph, dice);
  if (dice.one_in(5) && !model.graph.nodes().empty() && !model.graph.nodes().back().is("If"))
    model.graph = in_branches(std::move(model.graph));
  return write_model(model);
} catch (const Error&) {
  return mutate_fields(bytes, seed);
} catch (const std::bad_alloc&) {
  return mutate_fields(bytes, seed);
}

std::string mutate_fields(Bytes bytes, uint32_t seed) {
  Dice dice(seed);
  return with_changed_field(as_chars(bytes), dice);
}

}  // namespace sardonyx::fuzz
