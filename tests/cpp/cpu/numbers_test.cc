// Elementwise work and work along an axis, for each type. The Python tests compare extreme integers with
// NumPy.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

DType one_of(KernelCase& test, std::initializer_list<DType> dtypes) {
  return dtypes.begin()[test.between(0, std::ssize(dtypes) - 1)];
}

DType wide_type(KernelCase& test) {
  return one_of(test, {DType::kFloat32, DType::kFloat32, DType::kFloat64, DType::kInt32, DType::kInt64});
}

DType any_type(KernelCase& test) {
  return test.one_in(3) ? one_of(test, {DType::kUInt8, DType::kInt8}) : wide_type(test);
}

/// Integers are small, so that many are equal and their sums fit a float.
Tensor typed_noise(KernelCase& test, DType dtype, const Shape& shape) {
  if (dtype == DType::kBool) return converted(converted(test.noise(shape), DType::kInt32), dtype);
  if (!is_float(dtype)) return converted(test.noise(shape, 9), dtype);
  return converted(
      test.one_in(3) ? test.sprinkled(test.noise(shape), {kInf, -kInf, kNaN, kNaN}) : test.noise(shape),
      dtype);
}

/// A batch of up to four more axes, with lengths on both sides of each choice that the kernels make.
Shape shape_of_lines(KernelCase& test) {
  Shape shape = joined({test.batch}, test.several(test.between(1, 3), 1, 5));
  shape[test.between(1, std::ssize(shape) - 1)] = test.between(1, 40);
  const int64_t longest = test.pick({40, 300, 40000}) / element_count(shape, 1, shape.size());
  const int64_t length = test.between(1, std::max<int64_t>(longest, 20));
  shape.insert(shape.begin() + test.between(1, std::ssize(shape)), length);
  return shape;
}

int64_t sample_axis(KernelCase& test, const Shape& shape) { return test.between(1, std::ssize(shape) - 1); }

void output_as_floats(KernelCase& test, Wire* wire) { test.output(test.cast(wire, DType::kFloat32)); }

Wire* broadcast_input(KernelCase& test, DType dtype, const Shape& whole, bool has_zeros = true) {
  Shape shape(whole.begin() + test.between(0, 1), whole.end());
  for (int64_t& length : shape) length = test.one_in(3) ? 1 : length;
  Tensor tensor = typed_noise(test, dtype, shape);
  if (has_zeros) return test.input(tensor);
  Tensor reals = converted(tensor, DType::kFloat64);
  std::ranges::replace(reals.values<double>(), 0.0, 3.0);
  return test.input(converted(reals, dtype));
}

TEST(Numbers, ArithmeticAndComparisonsBroadcast) {
  check_cases(150, {"elementwise"}, [](KernelCase& test) {
    test.tolerance = 0;
    const DType dtype = test.one_in(8) ? one_of(test, {DType::kInt16, DType::kUInt32}) : any_type(test);
    const Shape whole = shape_of_lines(test);
    const std::string op_type = test.pick(
        {"Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Equal", "Less", "GreaterOrEqual", "Where"});
    Wires inputs{broadcast_input(test, dtype, whole), broadcast_input(test, dtype, whole, false)};
    if (op_type == "Where") inputs.insert(inputs.begin(), broadcast_input(test, DType::kBool, whole));
    Attributes attributes;
    if (op_type == "Mod") attributes.emplace_back("fmod", test.between(0, 1));
    output_as_floats(test, test.add(op_type, inputs, attributes));
  });
}

TEST(Numbers, Casts) {
  check_cases(80, {"Cast"}, [](KernelCase& test) {
    test.tolerance = 0;
    const auto castable = [&] {
      return test.one_in(4) ? one_of(test, {DType::kBool, DType::kInt16}) : any_type(test);
    };
    const Tensor values = test.sprinkled(test.noise({test.batch, test.between(1, 200)}, 100), {3e9F, kNaN});
    Wire* input = test.batch_input(converted(values, castable()));
    test.output(test.add("Neg", {test.cast(test.cast(input, castable()), DType::kFloat32)}));
  });
}

TEST(Reduce, OverAnyAxes) {
  check_cases(300,
              {"ReduceMax reduce", "ReduceMean reduce", "ReduceL2 reduce", "ReduceProd reduce",
               "ReduceLogSumExp reduce"},
              [](KernelCase& test) {
                const Shape shape = shape_of_lines(test);
                Ints axes = test.permutation(shape.size() - 1);
                axes.resize(test.between(1, std::ssize(axes)));
                for (int64_t& axis : axes) ++axis;
                const bool is_extreme = test.one_in(3);
                const char* op_type =
                    is_extreme ? test.pick({"ReduceMax", "ReduceMin"})
                               : test.pick({"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1",
                                            "ReduceL2", "ReduceProd", "ReduceLogSumExp"});
                Wire* input =
                    test.batch_input(typed_noise(test, is_extreme ? any_type(test) : wide_type(test), shape));
                test.tolerance = is_extreme ? 0 : 5e-5;
                output_as_floats(
                    test, test.add(op_type, {input, test.ints(axes)}, {{"keepdims", test.between(0, 1)}}));
              });
}

TEST(ArgExtreme, AlongAnyAxis) {
  check_cases(200, {"ArgMax position", "ArgMin position"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Shape shape = shape_of_lines(test);
    const DType dtype = any_type(test);
    const Tensor tensor = converted(typed_noise(test, test.one_in(3) ? DType::kInt32 : dtype, shape), dtype);
    output_as_floats(
        test, test.add(test.pick({"ArgMax", "ArgMin"}), {test.batch_input(tensor)},
                       {{"axis", sample_axis(test, shape)}, {"select_last_index", test.between(0, 1)}}));
  });
}

TEST(Cumulative, AlongAnyAxisHasThePortableBits) {
  check_cases(120, {"CumSum scan", "CumProd scan"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Shape shape = shape_of_lines(test);
    const Wires inputs{test.batch_input(typed_noise(test, wide_type(test), shape)),
                       test.input(Tensor::of<int64_t>({}, {sample_axis(test, shape)}))};
    output_as_floats(test, test.add(test.one_in(4) ? "CumProd" : "CumSum", inputs,
                                    {{"exclusive", test.between(0, 1)}, {"reverse", test.between(0, 1)}}));
  });
}

TEST(Elimination, HasThePortableBits) {
  check_cases(30, {"Det elimination"}, [](KernelCase& test) {
    test.tolerance = 0;
    const int64_t side = test.between(1, 30);
    test.output(test.add("Det", {test.batch_input(test.noise({test.batch, side, side}, 0.5))}));
  });
}

TEST(Normalization, ByTheNormOfAnyAxis) {
  check_cases(60, {"LpNormalization normalize"}, [](KernelCase& test) {
    // The squares of tiny and of huge elements are beyond float32.
    const double deviation = test.one_in(3) ? std::pow(10, test.between(-30, 30)) : 1;
    const Tensor tensor = test.sprinkled(test.noise(shape_of_lines(test), deviation), {0, 1e30F, kInf, kNaN});
    test.output(test.add("LpNormalization", {test.batch_input(tensor)},
                         {{"axis", sample_axis(test, tensor.shape())}, {"p", test.between(1, 2)}}));
  });
}

TEST(Softmax, AlongAnyAxis) {
  check_cases(150, {"Softmax softmax", "LogSoftmax softmax", "Hardmax position"}, [](KernelCase& test) {
    Tensor tensor = test.noise(shape_of_lines(test), test.one_in(4) ? 100 : 2);
    tensor = test.one_in(4) ? test.sprinkled(tensor, {kInf, kNaN}) : test.sprinkled(tensor, {-kInf});
    const Attributes axis{{"axis", sample_axis(test, tensor.shape())}};
    Wire* scores = test.batch_input(test.one_in(4) ? converted(tensor, DType::kFloat64) : tensor);
    // Between two other nodes, it writes over its input.
    if (test.one_in(2)) scores = test.add("Add", {scores, scores});
    output_as_floats(
        test,
        test.add("Neg", {test.add(test.pick({"Softmax", "LogSoftmax", "Softmax", "LogSoftmax", "Hardmax"}),
                                  {scores}, axis)}));
  });
}

}  // namespace
}  // namespace sardonyx
