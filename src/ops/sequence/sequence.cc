// Operators on sequences of tensors, and on optional values.
#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/sequence/items.h"
#include "ops/shape/concat.h"

namespace sardonyx {

Fact with_fresh_symbols(const Fact& fact) {
  Fact result = fact.without_values();
  if (result.content) result.content = std::make_shared<const Fact>(with_fresh_symbols(*result.content));
  if (!result.shape) return result;
  for (Dim& length : *result.shape) {
    if (!length.is_known()) length = Dim::unknown();
  }
  return result;
}

Fact item_fact(const ShapeContext& context, size_t input) {
  const Fact& sequence = context.input(input);
  if (sequence.kind == Fact::Kind::kSequence) return with_fresh_symbols(*sequence.content);
  require(sequence.is_tensor() && sequence.dtype == DType::kUndefined,
          "input {} must be a sequence, but it is {}", input, sequence);
  return {};
}

Fact sequence_fact(const Fact& item) { return Fact::container(Fact::Kind::kSequence, item.without_values()); }

namespace {

/// What holds for each item of a sequence that has items like both.
Fact common_item(const Fact& a, const Fact& b) {
  require(a.dtype == b.dtype || a.dtype == DType::kUndefined || b.dtype == DType::kUndefined,
          "a sequence cannot hold both {} and {}", a.dtype, b.dtype);
  return either(a, b);
}

/// Resolves a negative position in a sequence of `count` items. Throws if it lies beyond `last`.
int64_t position_in(const Tensor& given, int64_t count, int64_t last) {
  const int64_t position = to_int(given);
  require(position >= -count && position <= last,
          "the position {} is out of range for a sequence of {} items", position, count);
  return position < 0 ? position + count : position;
}

class SequenceEmpty final : public Op {
 public:
  explicit SequenceEmpty(AttributeReader& attributes)
      : dtype_(attributes.get<DType>("dtype", DType::kFloat32)) {}

  void infer(ShapeContext& context) const override {
    context.set_output(0, sequence_fact(Fact::tensor(dtype_)));
  }
  void compute(KernelContext& context) const override { context.set_output(0, Value::sequence({})); }

 private:
  DType dtype_;
};

class SequenceConstruct final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    Fact item = context.input(0);
    for (size_t i = 1; i < context.input_count(); ++i) item = common_item(item, context.input(i));
    context.set_output(0, sequence_fact(item));
  }

  void compute(KernelContext& context) const override {
    std::vector<Value> items;
    for (size_t i = 0; i < context.input_count(); ++i) items.push_back(retained(context.input(i)));
    context.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceInsert final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, sequence_fact(common_item(item_fact(context, 0), context.input(1))));
  }

  void compute(KernelContext& context) const override {
    const Value& sequence = context.input_value(0);
    const int64_t count = std::ssize(sequence.items());
    const int64_t position = context.has_input(2) ? position_in(context.input(2), count, count) : count;
    if (position == count) return context.set_output(0, sequence.appended(retained(context.input(1))));
    std::vector<Value> items(sequence.items().begin(), sequence.items().end());
    items.insert(items.begin() + position, retained(context.input(1)));
    context.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceErase final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, sequence_fact(item_fact(context, 0)));
  }

  void compute(KernelContext& context) const override {
    const std::span<const Value> given = context.input_value(0).items();
    std::vector<Value> items(given.begin(), given.end());
    const int64_t count = std::ssize(items);
    require(count > 0, "the sequence has no item to erase");
    items.erase(items.begin() +
                (context.has_input(1) ? position_in(context.input(1), count, count - 1) : count - 1));
    context.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceAt final : public Op {
 public:
  void infer(ShapeContext& context) const override { context.set_output(0, item_fact(context, 0)); }

  void compute(KernelContext& context) const override {
    const std::span<const Value> items = context.input_value(0).items();
    context.set_output(0, items[position_in(context.input(1), std::ssize(items), std::ssize(items) - 1)]);
  }
};

class SequenceLength final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, Fact::tensor(DType::kInt64, Dims{}));
  }

  void compute(KernelContext& context) const override {
    *context.output().data<int64_t>() = std::ssize(context.input_value(0).items());
  }
};

/// The standard ignores keepdims beside a split. But PyTorch exports unbind with keepdims=0 and a scalar
/// split of 1, and ONNX Runtime drops the axis there.
class SplitToSequence final : public Op {
 public:
  explicit SplitToSequence(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)), keeps_axis_(attributes.get<bool>("keepdims", true)) {}

  void infer(ShapeContext& context) const override {
    context.set_output(0, sequence_fact(Fact::tensor(context.dtype(0))));
    Dims shape = context.shape(0);
    const auto cut = shape.begin() + static_cast<int64_t>(normalize_axis(axis_, shape.size()));
    const bool may_drop_axis = !keeps_axis_ && (!context.has_input(1) || context.rank(1) == 0);
    if (!may_drop_axis || (context.has_input(1) && context.ints(1) != Ints{1})) {
      *cut = context.has_input(1) ? Dim::unknown() : 1;
    } else {
      shape.erase(cut);
    }
    context.set_output(0, sequence_fact(Fact::tensor(context.dtype(0), std::move(shape))));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const size_t axis = normalize_axis(axis_, input.rank());
    const int64_t length = input.shape()[axis];
    const Tensor* split = context.optional_input(1);
    const bool drops_axis = !keeps_axis_ && (!split || (split->rank() == 0 && to_int(*split) == 1));
    std::vector<Value> items;
    int64_t first = 0;
    for (const int64_t size : split ? sizes(*split, length) : Ints(length, 1)) {
      items.emplace_back(drops_axis ? layer_of(input, axis, first, context.pool())
                                    : part_of(input, axis, first, size, context.pool()));
      first += size;
    }
    context.set_output(0, Value::sequence(std::move(items)));
  }

 private:
  static Ints sizes(const Tensor& split, int64_t length) {
    require(split.rank() <= 1, "the split must be a scalar or a vector, but its shape is {}", split.shape());
    if (split.rank() == 1) {
      Ints given = to_ints(split);
      check_split_sizes(to_dims(given), length);
      return given;
    }
    const int64_t size = to_int(split);
    require(size > 0, "the size of the parts must be positive, but it is {}", size);
    Ints equal(length / size, size);
    if (length % size != 0) equal.push_back(length % size);
    return equal;
  }

  int64_t axis_;
  bool keeps_axis_;
};

class ConcatFromSequence final : public Op {
 public:
  explicit ConcatFromSequence(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis")), adds_axis_(attributes.get<bool>("new_axis", false)) {}

  void infer(ShapeContext& context) const override {
    Fact result = item_fact(context, 0);
    if (result.shape) {
      Dims& shape = *result.shape;
      const size_t axis = normalize_axis(axis_, shape.size() + (adds_axis_ ? 1 : 0));
      if (adds_axis_) shape.emplace(shape.begin() + static_cast<int64_t>(axis));
      shape[axis] = Dim::unknown();
    }
    context.set_output(0, std::move(result));
  }

  void compute(KernelContext& context) const override {
    const std::span<const Value> items = context.input_value(0).items();
    require(!items.empty(), "the sequence has no items to join");
    context.set_output(0, (adds_axis_ ? stacked : concatenated)(items, axis_, context.pool()));
  }

 private:
  int64_t axis_;
  bool adds_axis_;
};

class Optional final : public Op {
 public:
  explicit Optional(AttributeReader& attributes) : type_(attributes.find<Fact>("type")) {
    require(type_ || attributes.node().input(0), "an empty optional needs the attribute 'type'");
  }

  void infer(ShapeContext& context) const override {
    const Fact& content = context.has_input(0) ? context.input(0) : type_.value();
    context.set_output(0, Fact::container(Fact::Kind::kOptional, content.without_values()));
  }

  void compute(KernelContext& context) const override {
    context.set_output(0, context.has_input(0) ? context.input_value(0) : Value());
  }

 private:
  std::optional<Fact> type_;
};

class OptionalGetElement final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    const Fact& input = context.input(0);
    context.set_output(0, (input.kind == Fact::Kind::kOptional ? *input.content : input).without_values());
  }

  void compute(KernelContext& context) const override {
    require(!context.input_value(0).is_none(), "the optional is empty");
    context.set_output(0, context.input_value(0));
  }
};

class OptionalHasElement final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, Fact::tensor(DType::kBool, Dims{}));
  }

  void compute(KernelContext& context) const override {
    *context.output().data<bool>() = context.has_input(0) && !context.input_value(0).is_none();
  }
};

const OpRegistration kRegistration{
    {"SequenceEmpty", make_op<SequenceEmpty>, {PrecisionRole::kKept}},
    {"SequenceConstruct", make_op<SequenceConstruct>, {PrecisionRole::kKept}},
    {"SequenceInsert", make_op<SequenceInsert>, {PrecisionRole::kKept}},
    {"SequenceErase", make_op<SequenceErase>, {PrecisionRole::kKept}},
    {"SequenceAt", make_op<SequenceAt>, {PrecisionRole::kKept}},
    {"SequenceLength", make_op<SequenceLength>, {PrecisionRole::kKept}},
    {"SplitToSequence", make_op<SplitToSequence>, {PrecisionRole::kKept}},
    {"ConcatFromSequence", make_op<ConcatFromSequence>, {PrecisionRole::kKept}},
    {"Optional", make_op<Optional>, {PrecisionRole::kKept}},
    {"OptionalGetElement", make_op<OptionalGetElement>, {PrecisionRole::kKept}},
    {"OptionalHasElement", make_op<OptionalHasElement>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
