#include "cpu/quantized/mean_of_codes.h"

#include <algorithm>
#include <array>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/bytes/bytes.h"
#include "ops/nn/window.h"
#include "ops/reduce/reduce.h"
#include "passes/core/pattern.h"
#include "passes/quantized/layers.h"

namespace sardonyx::cpu {
namespace {

/// Its inputs are those of the DequantizeLinear, and then the axes, if the ReduceMean has them as an input.
class MeanOfCodes final : public Op {
 public:
  MeanOfCodes(const Node& decoder, const Node& mean, const LinearCode& code, bool is_planar)
      : code(code), is_planar(is_planar) {
    whole_.input_count = static_cast<int>(decoder.inputs().size() + mean.inputs().size()) - 1;
    whole_.terms = {{decoder.op, {0, 1, 2}}, {mean.op, {whole_.result_of(0)}}};
    if (mean.inputs().size() > 1) whole_.terms.back().arguments.push_back(3);
    whole_.outputs = {whole_.result_of(1)};
    whole_.is_uniform = false;
  }

  void infer(ShapeContext& context) const override { whole_.infer(context); }
  void compute(KernelContext& context) const override { whole_.compute(context); }

  const LinearCode code;
  const bool is_planar;

 private:
  Fused whole_;
};

Wires join_decoder_to_mean(const Node& node, Builder& builder) {
  constexpr int64_t kLeastRow = 16;
  const Node* decoder = produced_by(node.input(0), "DequantizeLinear");
  const std::optional<LinearCode> code = linear_code(decoder);
  if (!code || !node.input(0)->has_one_use() || std::ranges::count(node.inputs(), nullptr) != 0) return {};
  const Dims& shape = shape_of(node.input(0));
  if (shape.size() < 3) return {};
  std::vector<const Fact*> facts;
  for (const Wire* input : node.inputs()) facts.push_back(&input->fact);
  const Ints all = iota(shape.size());
  const Ints axes = node.as<Reduce>()->axes({facts, {}});
  const bool is_planar = axes == Ints(all.begin() + 2, all.end());
  if (!is_planar && axes != Ints(all.begin() + 1, all.end() - 1)) return {};
  if ((is_planar ? product(spatial_axes(shape)) : shape.back()).hint() < kLeastRow) return {};
  Wires inputs = decoder->inputs();
  inputs.insert(inputs.end(), node.inputs().begin() + 1, node.inputs().end());
  return builder.add_op("MeanOfCodes", std::make_shared<MeanOfCodes>(*decoder, node, *code, is_planar),
                        inputs);
}

/// The mean of `count` codes, from their sum as the kernels give it.
auto mean_of_sum(const LinearCode& code, int64_t count) {
  return [zeros = count * (code.zero - code.lowest()),
          step = double{code.scale} / static_cast<double>(count)](int64_t sum) {
    return static_cast<float>(static_cast<double>(sum - zeros) * step);
  };
}

Step plan_planes(const ByteKernels& kernels, const LinearCode& code, const StepShapes& shapes) {
  const int64_t pixels = element_count(spatial_axes(shapes.input(0)));
  if (pixels == 0) return {};
  const auto run = [=, &kernels, mean = mean_of_sum(code, pixels)](KernelContext& context) {
    const auto* codes = reinterpret_cast<const uint8_t*>(context.input(0).bytes());
    float* out = context.output().data<float>();
    context.pool().for_ranges(context.output().size(), pixels / 8 + 1, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane)
        out[plane] = mean(kernels.sum_row(codes + plane * pixels, pixels, code.dtype == DType::kInt8));
    });
  };
  return {.description = "sum of codes", .run = run};
}

Step plan_pixels(const ByteKernels& kernels, const LinearCode& code, const StepShapes& shapes) {
  constexpr int64_t kMostColumns = 256;
  const int64_t channels = shapes.input(0).back();
  const int64_t samples = shapes.input(0).front();
  const int64_t pixels = element_count(shapes.input(0)) / samples / channels;
  if (pixels == 0 || pixels > INT32_MAX / UINT8_MAX) return {};
  const auto run = [=, &kernels, mean = mean_of_sum(code, pixels)](KernelContext& context) {
    const int64_t parts = ceil_div(channels, kMostColumns);
    const auto* codes = reinterpret_cast<const uint8_t*>(context.input(0).bytes());
    context.pool().for_ranges(
        samples * parts, pixels * channels / parts / 8 + 1, [&](int64_t begin, int64_t end) {
          std::array<int32_t, kMostColumns> sums;
          for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task % parts * kMostColumns;
            const int64_t count = std::min(kMostColumns, channels - first);
            kernels.sum_columns(codes + task / parts * pixels * channels + first, channels, pixels, count,
                                code.dtype == DType::kInt8, sums.data());
            float* out = context.output().data<float>() + task / parts * channels + first;
            for (int64_t i = 0; i < count; ++i) out[i] = mean(sums[i]);
          }
        });
  };
  return {.description = "sum of codes", .run = run};
}

std::unique_ptr<Kernel> lower_mean_of_codes(const Lowering& lowering) {
  const auto* mean = lowering.as<MeanOfCodes>();
  if (!mean) return nullptr;
  return make_kernel([&kernels = *lowering.kernels.bytes, mean](const StepShapes& shapes) {
    return (mean->is_planar ? plan_planes : plan_pixels)(kernels, mean->code, shapes);
  });
}

const KernelRegistration kRegistration{is_byte, {lower_mean_of_codes}};

}  // namespace

void average_codes(Graph& graph) {
  apply_rules(graph, Stage::kLower, {{"join_decoder_to_mean", {"ReduceMean"}, join_decoder_to_mean}});
}

}  // namespace sardonyx::cpu
