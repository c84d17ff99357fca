#include <algorithm>
#include <map>

#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/linear/einsum_layout.h"

namespace sardonyx {
namespace {

using namespace einsum;
using namespace formula;

constexpr int64_t kEllipsis = 0;

Labels parse_term(std::string_view text) {
  Labels labels;
  while (!text.empty()) {
    const bool is_ellipsis = text.starts_with("...");
    const char first = text.front();
    require(is_ellipsis || (first >= 'a' && first <= 'z') || (first >= 'A' && first <= 'Z'),
            "the equation has '{}' where a letter or an ellipsis should be", text);
    require(!is_ellipsis || !has(labels, kEllipsis), "a term of the equation has two ellipses");
    labels.push_back(is_ellipsis ? kEllipsis : first);
    text.remove_prefix(is_ellipsis ? 3 : 1);
  }
  return labels;
}

Labels with_ellipsis_of(Labels labels, int64_t axes) {
  const auto found = std::ranges::find(labels, kEllipsis);
  if (found == labels.end()) return labels;
  Labels spelled;
  for (int64_t label = -axes; label < 0; ++label) spelled.push_back(label);
  labels.insert(labels.erase(found), spelled.begin(), spelled.end());
  return labels;
}

/// Builds the steps of a contraction.
class Contraction {
 public:
  explicit Contraction(Builder& builder) : builder_(builder) {}

  /// Gives the operand the axes `order`, a superset of its own; the new ones have length 1.
  Wire* arrange(const Operand& operand, const Labels& order) {
    Ints perm;
    Ints new_axes;
    for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
      if (has(operand.labels, order[axis])) {
        perm.push_back(position(operand.labels, order[axis]));
      } else {
        new_axes.push_back(axis);
      }
    }
    return unsqueeze(builder_,
                     std::ranges::is_sorted(perm) ? operand.wire : builder_.transpose(operand.wire, perm),
                     new_axes);
  }

  Operand take_diagonals(Operand operand) {
    for (size_t first = 0; first < operand.labels.size();) {
      const auto twin = std::find(operand.labels.begin() + 1 + std::ptrdiff_t(first), operand.labels.end(),
                                  operand.labels[first]);
      if (twin == operand.labels.end()) {
        ++first;
        continue;
      }
      // With the twin moved next to the first, the diagonal is an even stride through the two.
      const auto axis = static_cast<int64_t>(first);
      const int64_t twin_axis = twin - operand.labels.begin();
      Ints perm = iota(operand.labels.size());
      std::rotate(perm.begin() + axis + 1, perm.begin() + twin_axis, perm.begin() + twin_axis + 1);
      Wire* square = std::ranges::is_sorted(perm) ? operand.wire : builder_.transpose(operand.wire, perm);
      // The greater length, so that unequal ones are an error in a run too.
      Wire* side = builder_.add("Max", {length(builder_, square, axis), length(builder_, square, axis + 1)});
      Wire* area = builder_.add("Mul", {side, side});
      const auto with_length = [&](Wire* input, Wire* middle) {
        return reshape(input, {builder_.add("Shape", {square}, {{"end", axis}}), middle,
                               builder_.add("Shape", {square}, {{"start", axis + 2}})});
      };
      Wire* diagonal =
          builder_.add("Slice", {with_length(square, area), builder_.ints({0}), area, builder_.ints({axis}),
                                 builder_.add("Add", {side, builder_.ints({1})})});
      // The shape rule of Slice cannot tell how long that is.
      operand.wire = with_length(diagonal, side);
      operand.labels.erase(twin);
      first = 0;
    }
    return operand;
  }

  Operand sum_all_but(const Operand& operand, const Labels& kept) {
    Ints axes;
    for (const int64_t label : without(operand.labels, kept)) axes.push_back(position(operand.labels, label));
    if (axes.empty()) return operand;
    return {builder_.add("ReduceSum", {operand.wire, builder_.ints(axes)}, {{"keepdims", 0}}),
            among(operand.labels, kept)};
  }

  /// The product of two operands, summed over the labels that are not `kept`. It prefers their order.
  Operand multiply(Operand left, Operand right, const Labels& kept) {
    left = sum_all_but(left, kept + right.labels);
    right = sum_all_but(right, kept + left.labels);
    if (without(left.labels, kept).empty()) {
      const Labels result = in_order_of(kept, left.labels + right.labels);
      return {builder_.add("Mul", {arrange(left, result), arrange(right, result)}), result};
    }

    const auto [swaps, batch, rows, depth, columns] = choose_layout(left, right, kept);
    if (swaps) std::swap(left, right);
    const Labels result = batch + rows + columns;
    match_lengths(left, right, depth);
    match_lengths(right, left, depth);
    Wire* product = builder_.add(
        "MatMul", {as_matrices(left, batch, rows, depth), as_matrices(right, batch, depth, columns)});
    if (rows.size() == 1 && columns.size() == 1) return {product, result};
    Wires shape = {builder_.add("Shape", {product}, {{"end", -2}})};
    for (const int64_t label : rows) shape.push_back(length_of(left, label));
    for (const int64_t label : columns) shape.push_back(length_of(right, label));
    return {reshape(product, shape), result};
  }

 private:
  Wire* length_of(const Operand& operand, int64_t label) {
    if (!has(operand.labels, label)) return builder_.ints({1});
    return length(builder_, operand.wire, position(operand.labels, label));
  }

  Wire* reshape(Wire* input, const Wires& lengths) {
    return builder_.add("Reshape", {input, concat(builder_, lengths, 0)}, {{"allowzero", 1}});
  }

  /// Broadcasts the summed axes, which MatMul will not. It also checks each of them before they are merged.
  void match_lengths(Operand& operand, const Operand& other, const Labels& depth) {
    const auto may_grow = [&](int64_t label) {
      const Dim& own = shape_of(operand.wire)[position(operand.labels, label)];
      return own != shape_of(other.wire)[position(other.labels, label)] && may_equal(own, 1);
    };
    if (std::ranges::none_of(depth, may_grow)) return;
    Wires shape;
    for (const int64_t label : operand.labels)
      shape.push_back(has(depth, label) ? length_of(other, label) : builder_.ints({1}));
    operand.wire = builder_.add("Expand", {operand.wire, concat(builder_, shape, 0)});
  }

  Wire* as_matrices(const Operand& operand, const Labels& batch, const Labels& rows, const Labels& columns) {
    Wire* arranged = arrange(operand, batch + rows + columns);
    if (rows.size() == 1 && columns.size() == 1) return arranged;
    Wires shape;
    for (const int64_t label : batch) shape.push_back(length_of(operand, label));
    for (const Labels* group : {&rows, &columns}) {
      Wire* count = builder_.ints({1});
      for (const int64_t label : *group) count = builder_.add("Mul", {count, length_of(operand, label)});
      shape.push_back(count);
    }
    return reshape(arranged, shape);
  }

  Builder& builder_;
};

void check_lengths(const std::vector<Operand>& operands) {
  std::map<int64_t, Dim> lengths;
  for (const Operand& operand : operands) {
    const Dims& shape = shape_of(operand.wire);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t label = operand.labels[axis];
      Dim& so_far = lengths.try_emplace(label, 1).first->second;
      const std::optional<Dim> joined = broadcast(so_far, shape[axis]);
      require(joined && may_equal(shape[position(operand.labels, label)], shape[axis]),
              "'{}' stands for both the lengths {} and {}",
              label < 0 ? "..." : std::string(1, static_cast<char>(label)), so_far, shape[axis]);
      so_far = *joined;
    }
  }
}

class Einsum final : public CompositeOp {
 public:
  explicit Einsum(AttributeReader& attributes) {
    auto equation = attributes.get<std::string>("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string_view terms = std::string_view(equation).substr(0, arrow);
    Labels all;
    for (size_t begin = 0; begin <= terms.size();) {
      const size_t end = std::min(terms.find(',', begin), terms.size());
      all = all + terms_.emplace_back(parse_term(terms.substr(begin, end - begin)));
      begin = end + 1;
    }
    if (arrow == std::string::npos) {
      result_ = {kEllipsis};
      for (int64_t letter = 'A'; letter <= 'z'; ++letter) {
        if (std::ranges::count(all, letter) == 1) result_.push_back(letter);
      }
      return;
    }
    result_ = parse_term(std::string_view(equation).substr(arrow + 2));
    for (const int64_t label : without(result_, {kEllipsis})) {
      const auto letter = static_cast<char>(label);
      require(has(all, label), "the equation's result has '{}', which no operand has", letter);
      require(std::ranges::count(result_, label) == 1, "the equation's result has '{}' twice", letter);
    }
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(inputs.size() == terms_.size(), "the equation has {} operands, but there are {} inputs",
            terms_.size(), inputs.size());
    const DType dtype = inputs.dtype(0);
    const DType wide = is_integer(dtype) && bit_width(dtype) < 32 ? DType::kInt64 : working_type(dtype);
    std::vector<Operand> operands;
    int64_t ellipsis_axes = 0;
    for (size_t i = 0; i < terms_.size(); ++i) {
      const int64_t letters = std::ssize(without(terms_[i], {kEllipsis}));
      const int64_t spare = std::ssize(inputs.shape(i)) - letters;
      require(spare == 0 || (spare > 0 && has(terms_[i], kEllipsis)),
              "the equation names {} axes of input {}, whose shape is {}", letters, i, inputs.shape(i));
      ellipsis_axes = std::max(ellipsis_axes, spare);
      operands.push_back({builder.cast(inputs[i], wide), with_ellipsis_of(terms_[i], spare)});
    }
    check_lengths(operands);

    const Labels result = with_ellipsis_of(result_, ellipsis_axes);
    Contraction contraction(builder);
    Operand product = contraction.take_diagonals(operands[0]);
    for (size_t i = 1; i < operands.size(); ++i) {
      Labels kept = result;
      for (size_t later = i + 1; later < operands.size(); ++later) kept = kept + operands[later].labels;
      product = contraction.multiply(product, contraction.take_diagonals(operands[i]), kept);
    }
    return {builder.cast(contraction.arrange(contraction.sum_all_but(product, result), result), dtype)};
  }

 private:
  std::vector<Labels> terms_;
  Labels result_;
};

const OpRegistration kRegistration{{"Einsum", make_op<Einsum>, {PrecisionRole::kLayer}}};

}  // namespace
}  // namespace sardonyx
