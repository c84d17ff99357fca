#include "cuda/convolution_graph.h"

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;
using gpu::Finish;
using gpu::Type;
using Spatial = std::array<int64_t, 3>;

/// cuDNN's names for the tensors. Those between operations come last.
enum TensorId : int64_t { kX = 1, kWeights, kBias, kAddend, kY, kFirstVirtual };

constexpr int64_t kArgumentAlignment = 16;

std::span<const int64_t> used(const ConvProblem& problem, const Spatial& values) {
  return std::span(values).first(problem.spatial_rank);
}

/// cuDNN lists the axes as [outer, channels, spatial...], and learns from the strides where the channels lie.
Descriptor describe_tensor(const ConvProblem& problem, int64_t id, int64_t outer, int64_t channels,
                           const Spatial& spatial) {
  std::vector<int64_t> lengths{outer, channels};
  for (const int64_t length : used(problem, spatial)) lengths.push_back(length);
  std::vector<int64_t> strides(lengths.size(), 1);
  int64_t stride = problem.is_channels_first ? 1 : channels;
  for (size_t axis = lengths.size() - 1; axis >= 2; --axis) {
    strides[axis] = stride;
    stride *= lengths[axis];
  }
  if (problem.is_channels_first) strides[1] = stride;
  strides[0] = problem.is_channels_first ? stride * channels : stride;
  const bool is_virtual = id >= kFirstVirtual;
  const cudnnDataType_t type = is_virtual || problem.type == Type::kFloat32 ? CUDNN_DATA_FLOAT
                               : problem.type == Type::kFloat16             ? CUDNN_DATA_HALF
                                                                            : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
      .set_all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, lengths)
      .set_all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kArgumentAlignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, is_virtual)
      .finalize();
}

Descriptor describe_like_output(const ConvProblem& problem, int64_t id) {
  return describe_tensor(problem, id, problem.batch, problem.filters, problem.output);
}

/// cuDNN finds the groups from the channels of x and of the weights.
Descriptor describe_convolution(const ConvProblem& problem, const Descriptor& sums) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{problem.spatial_rank})
          .set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, used(problem, problem.pads_begin))
          .set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, used(problem, problem.pads_end))
          .set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, used(problem, problem.dilations))
          .set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, used(problem, problem.strides))
          .finalize();
  const Descriptor x = describe_tensor(problem, kX, problem.batch, problem.channels, problem.input);
  if (problem.is_transposed) {
    const Descriptor weights = describe_tensor(problem, kWeights, problem.channels,
                                               problem.filters / problem.groups, problem.kernel);
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, weights)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, sums)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0.0F);
  }
  const Descriptor weights =
      describe_tensor(problem, kWeights, problem.filters, problem.channels / problem.groups, problem.kernel);
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F);
}

Descriptor describe_addition(const Descriptor& term) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT)
                                  .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, term)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
}

/// The operations after the convolution, still without their inputs and outputs, in the order that the
/// precompiled engines know.
std::vector<Descriptor> describe_finish(const ConvProblem& problem) {
  const Finish& finish = problem.finish;
  std::vector<Descriptor> operations;
  if (finish.has_addend) operations.push_back(describe_addition(describe_like_output(problem, kAddend)));
  if (finish.has_bias)
    operations.push_back(describe_addition(describe_tensor(problem, kBias, 1, problem.filters, {1, 1, 1})));
  return operations;
}

}  // namespace

std::vector<Descriptor> describe_operations(const ConvProblem& problem) {
  const bool is_fusable = !problem.is_transposed && problem.finish.has_bias &&
                          problem.finish.activation != Finish::Activation::kGeluTanh;
  if (!is_fusable && problem.finish != Finish{}) return {};
  std::vector<Descriptor> operations = describe_finish(problem);
  Descriptor output = describe_like_output(problem, kY);
  for (auto index = std::ssize(operations); index-- > 0;) {
    const Descriptor input = describe_like_output(problem, kFirstVirtual + index);
    operations[index]
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, input)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output);
    output = input;
  }
  operations.insert(operations.begin(), describe_convolution(problem, output));
  for (Descriptor& operation : operations)
    if (!operation.try_finalize()) return {};
  return operations;
}

Descriptor describe_arguments(const Finish& finish, const gpu::Routine::Arguments& arguments) {
  std::vector<int64_t> ids;
  std::vector<void*> addresses;
  const auto add = [&](TensorId id, const void* address) {
    ids.push_back(id);
    addresses.push_back(const_cast<void*>(address));
  };
  add(kX, arguments.x);
  add(kWeights, arguments.weights);
  add(kY, arguments.y);
  if (finish.has_addend) add(kAddend, arguments.addend);
  if (finish.has_bias) add(kBias, arguments.bias);
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set_all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set_all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, arguments.workspace)
      .finalize();
}

}  // namespace sardonyx::cuda
