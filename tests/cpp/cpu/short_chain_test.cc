#include <gtest/gtest.h>

#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

Shape random_planes(KernelCase& test) {
  return {test.batch, test.between(1, 4), test.one_in(8) ? test.between(8000, 9000) : test.between(100, 400)};
}

/// One that broadcasts to a sample.
Shape random_part(KernelCase& test, const Shape& shape) {
  return {test.pick({1, shape[1]}), test.pick({1, shape[2]})};
}

Wire* add_in_any_order(KernelCase& test, const char* op_type, Wire* a, Wire* b) {
  return test.add(op_type, test.one_in(2) ? Wires{a, b} : Wires{b, a});
}

TEST(ShortChain, ScaleAndShift) {
  check_cases(60, {"elementwise in one pass"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Shape shape = random_planes(test);
    Wire* x = test.batch_input(test.sprinkled(test.noise(shape), {kNaN, kInf}));
    Wire* scaled = add_in_any_order(test, "Mul", x, test.weights(test.noise(random_part(test, shape))));
    Wire* shift = test.one_in(5) ? x : test.weights(test.noise(random_part(test, shape)));
    test.output(add_in_any_order(test, "Add", scaled, shift));
  });
}

TEST(ShortChain, PairOfCodes) {
  check_cases(80, {"elementwise in one pass"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Shape shape = random_planes(test);
    const auto any_type = [&] { return test.one_in(2) ? DType::kInt8 : DType::kUInt8; };
    const auto codes = [&](const Shape& size) {
      Tensor tensor(any_type(), size);
      for (int64_t i = 0; i < tensor.size(); ++i)
        tensor.bytes()[i] = static_cast<std::byte>(test.between(0, 255));
      return tensor;
    };
    const auto recode = [&](const char* op_type, Wire* wire, DType dtype) {
      Wire* scale = test.scalar(DType::kFloat32, static_cast<double>(test.between(1, 9)) / 100);
      return test.add(op_type, {wire, scale, test.scalar(dtype, static_cast<double>(test.between(0, 100)))});
    };
    const auto decode = [&](Wire* wire) { return recode("DequantizeLinear", wire, wire->fact.dtype); };
    Wire* a = decode(test.batch_input(codes(shape)));
    Wire* b = nullptr;
    switch (test.between(0, 2)) {
      case 0: b = decode(test.batch_input(codes(shape))); break;
      case 1: b = decode(test.input(codes(random_part(test, shape)))); break;
      default: b = test.weights(test.sprinkled(test.noise(random_part(test, shape)), {kNaN, 1}));
    }
    Wire* result =
        recode("QuantizeLinear", add_in_any_order(test, test.pick({"Add", "Mul"}), a, b), any_type());
    test.output(test.cast(result, DType::kFloat32));
  });
}

}  // namespace
}  // namespace sardonyx
