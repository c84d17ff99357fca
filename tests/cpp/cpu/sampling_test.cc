#include <gtest/gtest.h>

#include <cmath>

#include "base/convert.h"
#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

/// Few, about a vector, or several vectors.
int64_t some_channels(KernelCase& test) { return test.between(1, test.pick({3, 18, 70})); }

TEST(GridSample, InEveryMode) {
  check_cases(120, {"sample planes"}, [](KernelCase& test) {
    const int64_t rank = test.pick({1, 2, 2, 2, 3});
    const Tensor images =
        test.noise(joined({test.batch, some_channels(test)}, test.several(rank, 1, 18 / rank)));
    const Shape points = joined(joined({test.batch}, test.several(rank, 1, rank == 3 ? 4 : 14)), {rank});
    const Tensor grid =
        test.sprinkled(test.noise(points, test.one_in(4) ? 4 : 0.7), {kNaN, kInf, -kInf, -1, 1, 0});
    test.output(test.add("GridSample",
                         {test.batch_input(test.sprinkled(images, {kInf, kNaN})), test.batch_input(grid)},
                         {{"mode", test.pick({"nearest", "linear", "cubic"})},
                          {"padding_mode", test.pick({"zeros", "border", "reflection"})},
                          {"align_corners", test.between(0, 1)}}));
  });
}

TEST(GridSample, OfAnImageInSeveralSlabs) {
  check_cases(1, {"GridSample sample"}, [](KernelCase& test) {
    test.batch = 2;
    test.output(test.add("GridSample", {test.batch_input(test.noise({test.batch, 35, 90, 92})),
                                        test.batch_input(test.noise({test.batch, 50, 56, 2}, 0.6))}));
  });
}

TEST(RoiAlign, OfFewRegionsAndOfMany) {
  check_cases(60, {"sample bins"}, [](KernelCase& test) {
    const int64_t count = test.between(1, test.one_in(2) ? 2 : 12);
    const Tensor images = test.noise(joined({test.batch, some_channels(test)}, test.several(2, 1, 16)));
    Tensor regions = test.noise({count, 4}, 6);
    for (int64_t i = 0; i < regions.size(); ++i) {
      float& corner = regions.data<float>()[i];
      corner += i % 4 < 2 ? 3 : 12;
      if (test.one_in(3)) corner = std::round(corner);
    }
    test.output(
        test.add("RoiAlign",
                 {test.input(test.sprinkled(images, {kInf})), test.weights(regions),
                  test.input(ints_tensor(test.several(count, 0, test.batch - 1)))},
                 {{"output_height", test.between(1, 9)},
                  {"output_width", test.between(1, 9)},
                  {"mode", test.pick({"avg", "avg", "max"})},
                  {"sampling_ratio", test.between(0, 3)},
                  {"coordinate_transformation_mode", test.pick({"half_pixel", "output_half_pixel"})}}));
  });
}

TEST(DeformConv, WithAnyGroups) {
  check_cases(40, {"sample and gemm"}, [](KernelCase& test) {
    const int64_t rank = test.pick({1, 2, 2, 3});
    const int64_t groups = test.between(1, 2);
    const int64_t offset_groups = test.between(1, 3);
    const int64_t channels = offset_groups * test.between(1, 11);
    const int64_t filters = groups * test.between(1, 20);
    const Ints kernel = test.several(rank, 1, rank == 3 ? 2 : 3);
    const Ints strides = test.several(rank, 1, 2);
    const Ints dilations = test.several(rank, 1, 2);
    const Ints outputs = test.several(rank, 3, rank == 3 ? 4 : 9);
    Ints size;
    for (int64_t axis = 0; axis < rank; ++axis)
      size.push_back((outputs[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] - 1);
    const int64_t taps = element_count(kernel) * offset_groups;
    const Tensor offsets = test.noise(joined({test.batch, taps * rank}, outputs), 1.5);
    const Wires inputs{
        test.batch_input(test.noise(joined({test.batch, groups * channels}, size))),
        test.weights(test.noise(joined({filters, channels}, kernel))),
        test.batch_input(test.sprinkled(offsets, {kNaN, kInf, -1e20F, 0, -1})),
        test.one_in(2) ? nullptr : test.weights(test.noise({filters})),
        test.one_in(2) ? nullptr : test.batch_input(test.noise(joined({test.batch, taps}, outputs)))};
    test.output(test.add("DeformConv", inputs,
                         {{"strides", strides},
                          {"dilations", dilations},
                          {"pads", Ints(2 * rank, 1)},
                          {"group", groups},
                          {"offset_group", offset_groups}}));
  });
}

/// Of up to three axes other than the batch's.
Wire* resize_any_axes(KernelCase& test, Wire* data, const Shape& shape) {
  Ints axes = test.permutation(shape.size() - 1);
  axes.resize(test.between(1, std::min<int64_t>(std::ssize(axes), 3)));
  Ints sizes;
  for (int64_t& axis : axes) {
    const int64_t length = shape[++axis];
    sizes.push_back(test.one_in(3) ? 2 * length : test.between(1, length * test.between(1, 3)));
  }
  const std::string mode = test.pick({"nearest", "linear", "cubic"});
  const char* coordinates = test.pick({"half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"});
  return test.add("Resize",
                  {data, test.weights(test.noise({2 * std::ssize(axes)}, 0.6)), nullptr, test.ints(sizes)},
                  {{"mode", mode},
                   {"axes", axes},
                   {"coordinate_transformation_mode", coordinates},
                   {"antialias", int64_t{mode != "nearest" && test.one_in(3)}},
                   {"extrapolation_value", 7.0F}});
}

Shape shape_to_resize(KernelCase& test) {
  if (test.one_in(8)) return {test.batch, 3, test.between(1000, 2500)};
  const int64_t rank = test.between(1, 4);
  return joined({test.batch}, test.several(rank, 1, 36 / rank));
}

TEST(Resize, OfFloatsAlongAnyAxes) {
  check_cases(120, {"Resize resize"}, [](KernelCase& test) {
    const Shape shape = shape_to_resize(test);
    test.output(
        resize_any_axes(test, test.batch_input(test.sprinkled(test.noise(shape), {kInf, kNaN})), shape));
  });
}

TEST(Resize, OfBytesIsExact) {
  check_cases(120, {"Resize resize"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Shape shape = shape_to_resize(test);
    Tensor bytes(test.one_in(2) ? DType::kUInt8 : DType::kInt8, shape);
    // Flat regions put sums on the very edge between two results.
    const int64_t least = test.one_in(3) ? 254 : 0;
    for (int64_t i = 0; i < bytes.size(); ++i)
      bytes.bytes()[i] = static_cast<std::byte>(test.between(least, 255));
    test.output(test.cast(resize_any_axes(test, test.batch_input(bytes), shape), DType::kFloat32));
  });
}

}  // namespace
}  // namespace sardonyx
