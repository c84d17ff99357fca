#include "ops/shape/transpose.h"

#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"

namespace sardonyx::cpu {
namespace {

/// Transposes a plane for each position of the other axes. The plane is that of the input's last axis and the
/// output's; if they are the same axis, its rows are copied.
template <class T>
Step plan(const Kernels& kernels, const Transpose& transpose, const StepShapes& shapes) {
  Shape outer = shapes.output();
  std::vector<Ints> strides{permuted(strides_of(shapes.input(0)), transpose.perm(outer.size())),
                            strides_of(outer)};
  merge_axes(outer, strides);
  if (outer.size() == 1) return {.description = "view", .is_view = true};

  struct Axis {
    int64_t length;
    int64_t in_stride;
    int64_t out_stride;
  };
  const auto take_axis = [&](size_t axis) {
    return Axis{std::exchange(outer[axis], 1), strides[0][axis], strides[1][axis]};
  };
  const bool copies_rows = strides[0].back() == 1;
  const Axis across =
      take_axis(copies_rows ? outer.size() - 2 : std::ranges::find(strides[0], 1) - strides[0].begin());
  const Axis along = take_axis(outer.size() - 1);
  merge_axes(outer, strides);

  // A large plane is cut, along its longer side, into parts for the threads.
  constexpr int64_t kElementsOfPart = 16384;
  const bool cuts_along = along.length > across.length;
  const int64_t cut_length = cuts_along ? along.length : across.length;
  const int64_t part_length =
      round_up(ceil_div(kElementsOfPart, along.length * across.length / cut_length), 16);
  const int64_t parts = ceil_div(cut_length, part_length);
  return {"transpose", [=, &kernels](KernelContext& context) {
            context.pool().for_ranges(
                element_count(outer) * parts, along.length * across.length / parts,
                [&](int64_t begin, int64_t end) {
                  for (int64_t task = begin; task < end; ++task) {
                    const int64_t first = task % parts * part_length;
                    const int64_t count = std::min(part_length, cut_length - first);
                    const Axis& cut = cuts_along ? along : across;
                    const T* in =
                        reinterpret_cast<const T*>(context.input(0).bytes()) + first * cut.in_stride;
                    T* out = reinterpret_cast<T*>(context.output().bytes()) + first * cut.out_stride;
                    int64_t rest = task / parts;
                    for (size_t axis = outer.size(); axis-- > 0; rest /= outer[axis]) {
                      in += rest % outer[axis] * strides[0][axis];
                      out += rest % outer[axis] * strides[1][axis];
                    }
                    const int64_t out_rows = cuts_along ? across.length : count;
                    const int64_t out_columns = cuts_along ? count : along.length;
                    if constexpr (std::is_same_v<T, uint8_t>) {
                      if (!copies_rows)
                        kernels.bytes->transpose(in, along.in_stride, out_columns, out_rows, out,
                                                 across.out_stride);
                      for (int64_t row = 0; copies_rows && row < out_rows; ++row)
                        std::copy_n(in + row * across.in_stride, out_columns, out + row * across.out_stride);
                    } else if (copies_rows) {
                      kernels.elementwise({.opcode = Opcode::kCopy,
                                           .a = {in, across.in_stride},
                                           .out = out,
                                           .out_pitch = across.out_stride,
                                           .rows = out_rows,
                                           .columns = out_columns});
                    } else {
                      kernels.transpose(in, along.in_stride, out_columns, out_rows, out, across.out_stride);
                    }
                  }
                });
          }};
}

template <class T>
std::unique_ptr<Kernel> lower_transpose(const Lowering& lowering) {
  const auto* transpose = lowering.as<Transpose>();
  if (!transpose) return nullptr;
  return make_kernel([&kernels = lowering.kernels, transpose](const StepShapes& shapes) {
    return plan<T>(kernels, *transpose, shapes);
  });
}

const KernelRegistration kRegistration{lower_transpose<float>};
const KernelRegistration kByteRegistration{is_byte, {lower_transpose<uint8_t>}};

}  // namespace
}  // namespace sardonyx::cpu
