// Operators that write a pattern: a constant, a ramp, a diagonal or a triangle.
#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

class Constant final : public Op {
 public:
  explicit Constant(AttributeReader& attributes) {
    const auto is_value = [](const Attribute& attribute) { return !attribute.name.starts_with("__"); };
    require(std::ranges::count_if(attributes.node().attributes, is_value) == 1,
            "a Constant needs exactly one attribute, its value");
    for (const char* name : {"value", "sparse_value"}) {
      if (std::optional<Tensor> tensor = attributes.find<Tensor>(name)) value_ = std::move(*tensor);
    }
    read<float>(attributes, "value_float", "value_floats");
    read<int64_t>(attributes, "value_int", "value_ints");
    read<std::string>(attributes, "value_string", "value_strings");
  }

  void infer(ShapeContext& context) const override { context.set_output(0, Fact::of(value_)); }
  void compute(KernelContext& context) const override { context.set_output(0, value_); }

 private:
  template <class T>
  void read(AttributeReader& attributes, std::string_view scalar_name, std::string_view list_name) {
    if (const auto scalar = attributes.find<T>(scalar_name)) value_ = Tensor::of<T>({}, {*scalar});
    if (const auto list = attributes.find<std::vector<T>>(list_name))
      value_ = Tensor::of({std::ssize(*list)}, *list);
  }

  Tensor value_;
};

void fill_shared(Tensor& tensor, const Tensor& values, int64_t position, ThreadPool& pool) {
  copy_box(pool, {tensor.size()}, values, {position, {0}}, tensor, {0, {1}});
}

class ConstantOfShape final : public Op {
 public:
  explicit ConstantOfShape(AttributeReader& attributes)
      : value_(attributes.get<Tensor>("value", zeros(DType::kFloat32, {}))) {
    require(value_.size() == 1, "the value must have one element, but its shape is {}", value_.shape());
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, value_.dtype());
    // ONNX Runtime reads the lengths flat, whatever their rank.
    context.set_shape(0, context.lengths(0));
  }

  void compute(KernelContext& context) const override {
    fill_shared(context.output(), value_, 0, context.pool());
  }

 private:
  Tensor value_;
};

class Range final : public Op {
 public:
  explicit Range(AttributeReader& attributes)
      : stash_(attributes.get<DType>("stash_type", DType::kFloat32)) {}

  void infer(ShapeContext& context) const override {
    bool is_constant = true;
    for (size_t i = 0; i < 3; ++i) {
      const Fact& input = context.input(i);
      require(!input.shape || may_equal(product(*input.shape), 1), "start, limit and delta must be scalars");
      is_constant &= input.constant.has_value();
    }
    require(!is_narrow_float(context.dtype(0)) || stash_ == DType::kFloat32 || stash_ == DType::kFloat64,
            "stash_type must be float32 or float64, but it is {}", stash_);
    context.set_shape(0, {is_constant ? count(context.constant(0), context.constant(1), context.constant(2))
                                      : symbolic_count(context)});
  }

  void compute(KernelContext& context) const override {
    Tensor& output = context.output();
    const DType wide_type = is_float(output.dtype()) ? DType::kFloat64 : DType::kInt64;
    Tensor wide = output.dtype() == wide_type ? output : Tensor(wide_type, output.shape());
    if (wide_type == DType::kInt64) {
      // Unsigned, since the step past the last element may overflow.
      auto next = static_cast<uint64_t>(to_int(context.input(0)));
      const auto delta = static_cast<uint64_t>(to_int(context.input(2)));
      for (int64_t& element : wide.values<int64_t>())
        element = static_cast<int64_t>(std::exchange(next, next + delta));
    } else {
      const double start = to_double(context.input(0));
      const double delta = to_double(context.input(2));
      double steps = 0;
      for (double& element : wide.values<double>()) element = start + steps++ * delta;
    }
    if (is_narrow_float(output.dtype())) wide = converted(wide, stash_);
    if (output.dtype() != wide_type) convert_into(wide, output);
  }

 private:
  static bool is_narrow_float(DType dtype) { return is_float(dtype) && bit_width(dtype) < 32; }

  static Dim count(const Tensor& start, const Tensor& limit, const Tensor& delta) {
    require(to_double(delta) != 0, "delta must not be 0");
    const double estimate = std::ceil((to_double(limit) - to_double(start)) / to_double(delta));
    require(estimate < 0x1p56, "a range from {} to {} by {} has no length that a tensor could have",
            to_double(start), to_double(limit), to_double(delta));
    if (is_float(start.dtype())) return static_cast<int64_t>(std::max(estimate, 0.0));
    __extension__ using Wide = __int128;
    const Wide step = to_int(delta);
    const Wide steps = (Wide{to_int(limit)} - to_int(start) + step - (step > 0 ? 1 : -1)) / step;
    return static_cast<int64_t>(std::max<Wide>(steps, 0));
  }

  static Dim symbolic_count(const ShapeContext& context) {
    const std::optional<Dims> start = context.input(0).known_elements();
    const std::optional<Dims> limit = context.input(1).known_elements();
    if (!start || !limit || !context.input(2).constant) return Dim::unknown();
    const int64_t delta = to_int(context.constant(2));
    require(delta != 0, "delta must not be 0");
    const Dim sign = delta > 0 ? 1 : -1;
    return max(ceil_div((limit->front() - start->front()) * sign, sign * delta), 0);
  }

  DType stash_;
};

class EyeLike final : public Op {
 public:
  explicit EyeLike(AttributeReader& attributes)
      : dtype_(attributes.find<DType>("dtype")), diagonal_(attributes.get<int64_t>("k", 0)) {}

  void infer(ShapeContext& context) const override {
    if (dtype_) context.set_dtype(0, *dtype_);
    context.set_shape(0, context.shape_of_rank(0, 2));
  }

  void compute(KernelContext& context) const override {
    Tensor& output = context.output();
    const int64_t rows = output.dim(0);
    const int64_t columns = output.dim(1);
    const int64_t diagonal = std::clamp(diagonal_, -rows, columns);
    const int64_t row = std::max<int64_t>(-diagonal, 0);
    const int64_t column = std::max<int64_t>(diagonal, 0);
    fill_zero(output);
    copy_strided({std::min(rows - row, columns - column)}, scalar_tensor(output.dtype(), 1), {0, {0}}, output,
                 {row * columns + column, {columns + 1}});
  }

 private:
  std::optional<DType> dtype_;
  int64_t diagonal_;
};

class OneHot final : public Op {
 public:
  explicit OneHot(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), counts_from_end_(attributes.opset() >= 11) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(2));
    require(may_equal(context.shape_of_rank(2, 1)[0], 2), "the values must be the two of [off, on]");
    Dims shape = context.shape(0);
    const Dims depth = context.lengths(1);
    require(depth.size() == 1, "the depth must be a scalar, but its shape is {}", context.shape(1));
    shape.insert(shape.begin() + static_cast<int64_t>(normalize_axis(axis_, shape.size() + 1)), depth[0]);
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor& values = context.input(2);
    Tensor& output = context.output();
    fill_shared(output, values, 0, context.pool());
    const auto [outer, depth, inner] = split_at_axis(output.shape(), normalize_axis(axis_, output.rank()));
    // Doubles hold every index that is in range exactly, and keep the others, NaN included, out of range.
    const std::vector<double> indices = to_doubles(context.input(0));
    const auto limit = static_cast<double>(depth);
    const RunCopier copy(values, output);
    for (int64_t i = 0; i < outer * inner; ++i) {
      double index = std::trunc(indices[i]);
      if (index < 0 && counts_from_end_) index += limit;
      if (index >= 0 && index < limit)
        copy(1, (i / inner * depth + static_cast<int64_t>(index)) * inner + i % inner, 1);
    }
  }

 private:
  int64_t axis_;
  bool counts_from_end_;
};

class Trilu final : public Op {
 public:
  explicit Trilu(AttributeReader& attributes) : upper_(attributes.get<bool>("upper", true)) {}

  void infer(ShapeContext& context) const override {
    require(context.rank(0) >= 2, "the input must have at least two axes");
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const int64_t rows = input.dim(-2);
    const int64_t columns = input.dim(-1);
    const int64_t diagonal = std::clamp(context.has_input(1) ? to_int(context.input(1)) : 0, -rows, columns);
    const RunCopier copy(input, context.output());
    context.pool().for_ranges(
        input.size() / columns, cost_of_segment(columns), [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            const int64_t left = std::clamp<int64_t>(row % rows + diagonal + (upper_ ? 0 : 1), 0, columns);
            const int64_t start = row * columns;
            if (upper_) {
              copy.clear(start, left);
              copy(start + left, start + left, columns - left);
            } else {
              copy(start, start, left);
              copy.clear(start + left, columns - left);
            }
          }
        });
  }

 private:
  bool upper_;
};

const OpRegistration kRegistration{
    {"Constant", make_op<Constant>, {PrecisionRole::kKept}},
    {"ConstantOfShape", make_op<ConstantOfShape>, {PrecisionRole::kMovement}},
    {"Range",
     make_op<Range>,
     {.role = PrecisionRole::kWidening, .is_raised = false, .exact_inputs = InputSet::kAll}},
    {"EyeLike", make_op<EyeLike>, {PrecisionRole::kKept}},
    {"OneHot", make_op<OneHot>, {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAll}},
    {"Trilu", make_op<Trilu>, {PrecisionRole::kMovement}},
};

}  // namespace
}  // namespace sardonyx
