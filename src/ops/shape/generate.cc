// Operators that write a pattern: a constant, a ramp, a diagonal or a triangle.
#include <algorithm>
#include <cmath>

#include "base/blocked_loop.h"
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
    const DType dtype = output.dtype();
    // Other types are narrowed from one of those that have a loop.
    DType written = dtype;
    if (is_narrow_float(dtype)) written = stash_;
    if (is_integer(dtype) && dtype != DType::kInt32) written = DType::kInt64;
    Tensor ramp = written == dtype ? output : Tensor(written, output.shape());
    dispatch<float, double, int32_t, int64_t>(written, [&]<class T>() {
      write_ramp(context.input(0), context.input(2), ramp.values<T>(), context.pool());
    });
    if (written != dtype) convert_into(ramp, output);
  }

 private:
  static bool is_narrow_float(DType dtype) { return is_float(dtype) && bit_width(dtype) < 32; }

  template <class T>
  static void write_ramp(const Tensor& first, const Tensor& step, std::span<T> out, ThreadPool& pool) {
    // Integers are unsigned here, since a multiple of the step may overflow where the element does not.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const auto read = [](const Tensor& scalar) {
      if constexpr (std::is_integral_v<T>) {
        return static_cast<Wide>(to_int(scalar));
      } else {
        return to_double(scalar);
      }
    };
    const Wide start = read(first);
    const Wide delta = read(step);
    pool.for_ranges(std::ssize(out), 1, [&](int64_t begin, int64_t end) {
      // A block of a fixed length, with a narrow counter, becomes vector code.
      constexpr int kBlock = 16;
      const auto element = [start, delta](Wide steps) { return static_cast<T>(start + steps * delta); };
      for (; begin + kBlock <= end; begin += kBlock) {
        T* block = out.data() + begin;
#pragma GCC unroll 8
        for (int i = 0; i < kBlock; ++i) block[i] = element(static_cast<Wide>(begin) + i);
      }
      for (; begin < end; ++begin) out[begin] = element(static_cast<Wide>(begin));
    });
  }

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
    const AxisSplit split = split_at_axis(output.shape(), normalize_axis(axis_, output.rank()));
    // Doubles hold every index that is in range exactly, and keep the others, NaN included, out of range.
    const Tensor indices = converted(context.input(0), DType::kFloat64);
    const Unit unit = unit_of(output);
    const auto limit = static_cast<double>(split.length);
    const double too_low = counts_from_end_ ? -limit - 1 : -1;
    constexpr int64_t kCostOfIndex = 4;
    context.pool().for_ranges(indices.size(), kCostOfIndex, [&](int64_t begin, int64_t end) {
      const double* given = indices.data<double>();
      int64_t block = begin / split.inner * split.length;
      for (int64_t i = begin, column = begin % split.inner; i < end; ++i) {
        if (given[i] > too_low && given[i] < limit) {
          const auto index = static_cast<int64_t>(given[i]);
          const int64_t row = block + (index < 0 ? index + split.length : index);
          std::byte* to = output.bytes() + (row * split.inner + column) * unit.bytes;
          with_mover(unit, [&](auto move) { move(values.bytes() + unit.bytes, to); });
        }
        if (++column < split.inner) continue;
        column = 0;
        block += split.length;
      }
    });
  }

 private:
  int64_t axis_;
  bool counts_from_end_;
};

struct Triangle {
  struct Span {
    int64_t first;
    int64_t count;
  };

  /// The columns of a row that lie on the upper side of the diagonal, or else those on the lower.
  Span side(int64_t row, bool upper) const {
    const int64_t left = std::clamp<int64_t>(row + diagonal + (is_upper ? 0 : 1), 0, columns);
    return upper ? Span{.first = left, .count = columns - left} : Span{.first = 0, .count = left};
  }
  Span kept(int64_t row) const { return side(row, is_upper); }
  Span cleared(int64_t row) const { return side(row, !is_upper); }

  int64_t rows;
  int64_t columns;
  int64_t diagonal;
  bool is_upper;
};

void keep_by_rows(const Triangle& triangle, const Tensor& input, Tensor& output, ThreadPool& pool) {
  const Unit unit = unit_of(input);
  const int64_t cost = 2 * cost_of_run(triangle.columns * unit.bytes);
  pool.for_ranges(input.size() / triangle.columns, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = row * triangle.columns;
      const Triangle::Span kept = triangle.kept(row % triangle.rows);
      const Triangle::Span cleared = triangle.cleared(row % triangle.rows);
      const GeneralMover move{{.bytes = kept.count * unit.bytes, .holds_strings = unit.holds_strings}};
      move(input.bytes() + (start + kept.first) * unit.bytes,
           output.bytes() + (start + kept.first) * unit.bytes);
      if (unit.holds_strings) {
        std::fill_n(output.data<std::string>() + start + cleared.first, cleared.count, std::string());
      } else {
        std::memset(output.bytes() + (start + cleared.first) * unit.bytes, 0, cleared.count * unit.bytes);
      }
    }
  });
}

constexpr int64_t kMostMaskedBytes = 4096;

/// For small matrices, whose rows are too short to repay a call each. One mask covers several of them.
void keep_by_mask(const Triangle& triangle, const Tensor& input, Tensor& output, ThreadPool& pool) {
  const int64_t size = unit_of(input).bytes;
  const int64_t row_bytes = triangle.columns * size;
  const auto total = static_cast<int64_t>(input.byte_size());
  const int64_t period = std::min(kMostMaskedBytes - kMostMaskedBytes % (triangle.rows * row_bytes), total);
  std::vector<std::byte> mask(period);
  for (int64_t row = 0; row * row_bytes < period; ++row) {
    const Triangle::Span kept = triangle.kept(row % triangle.rows);
    std::fill_n(mask.data() + row * row_bytes + kept.first * size, kept.count * size, ~std::byte{0});
  }
  pool.for_ranges(ceil_div(total, period), cost_of_run(period), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * period; first < end * period; first += period) {
      generate_blocked(
          output.bytes() + first, std::min(period, total - first),
          [in = input.bytes() + first, keep = mask.data()](int64_t i) { return in[i] & keep[i]; });
    }
  });
}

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
    Tensor& output = context.output();
    const Triangle triangle{.rows = rows, .columns = columns, .diagonal = diagonal, .is_upper = upper_};
    if (input.dtype() != DType::kString && rows * columns * unit_of(input).bytes <= kMostMaskedBytes) {
      keep_by_mask(triangle, input, output, context.pool());
    } else {
      keep_by_rows(triangle, input, output, context.pool());
    }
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
