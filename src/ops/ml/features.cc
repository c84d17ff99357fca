// Operators that select, join and rescale numeric features.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

/// Checks that an attribute has one value for all features, or one for each.
void check_per_feature(std::string_view name, int64_t count, const Dims& shape) {
  const Dim features = shape.empty() ? Dim(1) : shape.back();
  require(count == 1 || may_equal(features, count), "there are {} features, but {} {}", features, count,
          name);
}

/// The values of all features, repeated so that they fill the compiler's vectors.
template <class T>
std::vector<T> repeated_features(std::span<const T> values) {
  constexpr size_t kLeastLength = 256;
  std::vector<T> repeated;
  while (repeated.size() < kLeastLength) repeated.insert(repeated.end(), values.begin(), values.end());
  return repeated;
}

/// Calls body(start, count) for each `period` of an input's elements, of which the last may be shorter.
void for_periods(const KernelContext& context, int64_t period, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t size = context.input(0).size();
  context.pool().for_ranges(ceil_div(size, period), period / 2, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin * period; start < end * period; start += period)
      body(start, std::min(period, size - start));
  });
}

class ArrayFeatureExtractor final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    Dims shape = context.shape(0);
    require(!shape.empty(), "the input must have at least one axis");
    shape.back() = context.input(1).shape ? product(context.shape(1)) : Dim::unknown();
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    pick(context.input(0), context.input(0).dim(-1), context.input(1).values<int64_t>(), context.output());
  }
};

class FeatureVectorizer final : public Op {
 public:
  explicit FeatureVectorizer(AttributeReader& attributes) : widths_(attributes.get<Ints>("inputdimensions")) {
    for (const int64_t width : widths_) total_width_ += element_count(Shape{width});
  }

  void infer(ShapeContext& context) const override {
    require(context.input_count() == widths_.size(), "there are {} inputs, but {} 'inputdimensions'",
            context.input_count(), widths_.size());
    context.set_dtype(0, DType::kFloat32);
    const auto rows = [&](size_t i) { return context.rank(i) < 2 ? Dim(1) : context.shape(i)[0]; };
    context.set_shape(0, {rows(0), total_width_});
    for (size_t i = 1; i < widths_.size(); ++i) {
      require(may_equal(rows(i), rows(0)), "input {} has {} rows, but input 0 has {}", i, rows(i), rows(0));
    }
  }

  /// Each input is cut or padded with zeros to its stated width.
  void compute(KernelContext& context) const override {
    Tensor& output = context.output();
    fill_zero(output);
    const int64_t rows = output.dim(0);
    int64_t column = 0;
    for (size_t i = 0; i < widths_.size(); column += widths_[i++]) {
      const Tensor input = converted(context.input(i), DType::kFloat32);
      const int64_t width = input.size() / rows;
      copy_strided({rows, std::min(width, widths_[i])}, input, {0, {width, 1}}, output,
                   {column, {total_width_, 1}});
    }
  }

 private:
  Ints widths_;
  int64_t total_width_ = 0;
};

class Binarizer final : public NumericOp {
 public:
  explicit Binarizer(AttributeReader& attributes) : threshold_(attributes.get<float>("threshold", 0)) {}

  void infer(ShapeContext& context) const override { context.set_shape(0, context.shape(0)); }

  void compute(KernelContext& context) const override {
    dispatch<float, double, int64_t>(context.input(0).dtype(), [&]<class T>() {
      using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;
      generate_blocked(context.output().data<T>(), context.output().size(),
                       [in = context.input(0).data<T>(), threshold = Real{threshold_}](int64_t i) {
                         return static_cast<Real>(in[i]) > threshold ? T{1} : T{0};
                       });
    });
  }

 private:
  float threshold_;
};

class Imputer final : public NumericOp {
 public:
  explicit Imputer(AttributeReader& attributes)
      : imputed_(get_list(attributes, {"imputed_value_floats", "imputed_value_int64s"})),
        replaced_float_(attributes.get<float>("replaced_value_float", 0)),
        replaced_integer_(attributes.get<int64_t>("replaced_value_int64", 0)) {}

  void infer(ShapeContext& context) const override {
    const DType dtype = context.dtype(0);
    require(dtype == DType::kUndefined || is_float(dtype) == is_float(imputed_.dtype()),
            "{} values cannot be imputed into a {} tensor", imputed_.dtype(), dtype);
    check_per_feature("imputed values", imputed_.size(), context.shape(0));
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const Tensor imputed = converted(imputed_, input.dtype());
    dispatch<float, double, int64_t>(input.dtype(), [&]<class T>() {
      const T replaced =
          std::is_integral_v<T> ? static_cast<T>(replaced_integer_) : static_cast<T>(replaced_float_);
      const std::vector<T> values = repeated_features(imputed.values<T>());
      for_periods(context, std::ssize(values), [&](int64_t start, int64_t count) {
        const auto impute = [&](auto is_missing) {
          generate_blocked(context.output().data<T>() + start, count,
                           [=, in = input.data<T>() + start, fill = values.data()](int64_t i) {
                             // Reading both lets the compiler choose without a branch.
                             const T given = in[i];
                             const T other = fill[i];
                             return is_missing(given) ? other : given;
                           });
        };
        if (std::isnan(replaced)) return impute([](T x) { return std::isnan(x); });
        impute([replaced](T x) { return x == replaced; });
      });
    });
  }

 private:
  Tensor imputed_;
  float replaced_float_;
  int64_t replaced_integer_;
};

/// An operator that turns numbers of any type into float32 ones of the same shape.
class Rescaling : public NumericOp {
 public:
  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kFloat32);
    context.set_shape(0, context.shape(0));
  }

 protected:
  /// Calls body(input, output) with their elements.
  template <class Body>
  static void with_elements(KernelContext& context, const Body& body) {
    const Tensor& input = context.input(0);
    dispatch<float, double, int64_t>(
        input.dtype(), [&]<class T>() { body(input.data<T>(), context.output().data<float>()); });
  }
};

class Scaler final : public Rescaling {
 public:
  explicit Scaler(AttributeReader& attributes)
      : offset_(attributes.get<std::vector<float>>("offset", {0})),
        scale_(attributes.get<std::vector<float>>("scale", {1})) {
    if (offset_.size() == 1) offset_.assign(scale_.size(), float{offset_[0]});
    if (scale_.size() == 1) scale_.assign(offset_.size(), float{scale_[0]});
    require(!scale_.empty() && offset_.size() == scale_.size(), "there are {} offsets and {} scales",
            offset_.size(), scale_.size());
    features_ = std::ssize(scale_);
    offset_ = repeated_features<float>(offset_);
    scale_ = repeated_features<float>(scale_);
  }

  void infer(ShapeContext& context) const override {
    Rescaling::infer(context);
    check_per_feature("scales", features_, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    // A float32 input is scaled in float32, as scikit-learn does: a tree that follows notices the last bit.
    with_elements(context, [&](const auto* in, float* out) {
      for_periods(context, std::ssize(scale_), [&](int64_t start, int64_t count) {
        generate_blocked(out + start, count,
                         [in = in + start, offset = offset_.data(), scale = scale_.data()](int64_t i) {
                           return static_cast<float>((in[i] - offset[i]) * scale[i]);
                         });
      });
    });
  }

 private:
  int64_t features_;
  std::vector<float> offset_;
  std::vector<float> scale_;
};

class Normalizer final : public Rescaling {
 public:
  explicit Normalizer(AttributeReader& attributes)
      : norm_(attributes.choice<Norm>("norm", {{"MAX", Norm::kMax}, {"L1", Norm::kL1}, {"L2", Norm::kL2}})) {}

  void infer(ShapeContext& context) const override {
    Rescaling::infer(context);
    require(context.rank(0) == 1 || context.rank(0) == 2, "the input must have the shape [C] or [N, C]");
  }

  void compute(KernelContext& context) const override {
    const int64_t width = context.input(0).dim(-1);
    with_elements(context, [&](const auto* in, float* out) {
      context.pool().for_ranges(context.input(0).size() / width, 2 * width, [&](int64_t begin, int64_t end) {
        for (int64_t start = begin * width; start < end * width; start += width)
          divide(in + start, width, measure(in + start, width), out + start);
      });
    });
  }

 private:
  enum class Norm { kMax, kL1, kL2 };

  /// Joins term(x) for each element, in independent lanes that the compiler can vectorise.
  template <class T, class Term, class Join>
  static double fold(const T* row, int64_t width, double start, Term term, Join join) {
    constexpr int kLanes = 4;
    std::array<double, kLanes> lanes{start, start, start, start};
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; ++lane)
        lanes[lane] = join(lanes[lane], term(static_cast<double>(row[i + lane])));
    }
    double total = join(join(lanes[0], lanes[2]), join(lanes[1], lanes[3]));
    for (; i < width; ++i) total = join(total, term(static_cast<double>(row[i])));
    return total;
  }

  template <class T>
  double measure(const T* row, int64_t width) const {
    if (norm_ == Norm::kL1) return fold(row, width, 0, [](double x) { return std::abs(x); }, std::plus{});
    if (norm_ == Norm::kL2)
      return std::sqrt(fold(row, width, 0, [](double x) { return x * x; }, std::plus{}));
    return fold(
        row, width, -HUGE_VAL, [](double x) { return x; }, [](double a, double b) { return std::max(a, b); });
  }

  /// A norm of zero leaves the row as it is.
  template <class T>
  static void divide(const T* row, int64_t width, double norm, float* out) {
    // Rounding to float32 hides the error of a reciprocal, unless that is not a normal number.
    const double factor = norm == 0 ? 1 : 1 / norm;
    if (std::isnormal(factor)) {
      return generate_blocked(
          out, width, [=](int64_t i) { return static_cast<float>(static_cast<double>(row[i]) * factor); });
    }
    for (int64_t i = 0; i < width; ++i) out[i] = static_cast<float>(static_cast<double>(row[i]) / norm);
  }

  Norm norm_;
};

const OpRegistration kRegistration{
    {"ArrayFeatureExtractor",
     make_op<ArrayFeatureExtractor>,
     {.role = PrecisionRole::kKept, .features = FeatureRole::kPrepares},
     kMlDomain},
    {"Binarizer", make_op<Binarizer>, {PrecisionRole::kKept}, kMlDomain},
    {"FeatureVectorizer",
     make_op<FeatureVectorizer>,
     {.role = PrecisionRole::kKept, .features = FeatureRole::kPrepares},
     kMlDomain},
    {"Imputer",
     make_op<Imputer>,
     {.role = PrecisionRole::kKept, .features = FeatureRole::kPrepares},
     kMlDomain},
    {"Normalizer",
     make_op<Normalizer>,
     {.role = PrecisionRole::kKept, .features = FeatureRole::kRescales},
     kMlDomain},
    {"Scaler",
     make_op<Scaler>,
     {.role = PrecisionRole::kKept, .features = FeatureRole::kRescales},
     kMlDomain},
};

}  // namespace
}  // namespace sardonyx
