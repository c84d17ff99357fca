// Mixtures of experts. Constant codes are packed as those of MatMulNBits are, and other weights are read
// where they lie.

#include "ops/microsoft/experts.h"

#include <algorithm>
#include <array>

#include "cpu/kernels/matrices/matrices.h"
#include "cpu/quantized/blocked_product.h"

namespace sardonyx::cpu {
namespace {

/// The constants of one layer, for all its experts.
struct CodedLayer {
  int64_t experts() const { return codes->dim(0); }
  /// Those of the file, each of which has whole blocks of the settings.
  int64_t stored_blocks() const { return scales->rank() == 3 ? scales->dim(2) : 1; }

  /// One value for each block of the settings, given that of each stored block.
  Tensor for_each_block(FunctionRef<float(int64_t column, int64_t stored_block)> value) const {
    const int64_t stored = stored_blocks();
    const int64_t repeats = settings.blocks() / stored;
    Tensor values(DType::kFloat32, {settings.columns, settings.blocks()});
    float* out = values.data<float>();
    for (int64_t column = 0; column < settings.columns; ++column) {
      for (int64_t block = 0; block < stored; ++block) out = std::fill_n(out, repeats, value(column, block));
    }
    return values;
  }

  BlockedProduct pack(const Lowering& lowering, int64_t expert) const {
    const auto part_of = [&](Tensor all) {
      const int64_t size = all.size() / experts();
      return Tensor(all.dtype(), {size}, all.bytes() + expert * size * element_size(all.dtype()));
    };
    const int64_t stored = stored_blocks();
    Tensor own_scales = part_of(*scales);
    if (stored != settings.blocks()) {
      own_scales = for_each_block(
          [&](int64_t column, int64_t block) { return own_scales.data<float>()[column * stored + block]; });
    }
    if (!zero_points) return {lowering, settings, {settings, part_of(*codes), own_scales, nullptr}};
    const Tensor packed = part_of(*zero_points);
    const int64_t pitch = zero_points->rank() == 3 ? zero_points->dim(2) * 8 / settings.bits : 1;
    const Tensor own_zero_points = for_each_block([&](int64_t column, int64_t block) {
      return static_cast<float>(read_code(packed.data<uint8_t>(), column * pitch + block, settings.bits));
    });
    return {lowering, settings, {settings, part_of(*codes), own_scales, &own_zero_points}};
  }

  MatMulNBits::Settings settings;
  const Tensor* codes;
  const Tensor* scales;
  const Tensor* zero_points;
};

/// Whether the layers' shapes agree, for tokens of the only size that they can have. Loading checks them only
/// if it knows that size, and passes over a fault in a branch, which may never be taken.
bool has_valid_layers(const Lowering& lowering, const MixtureOfExperts& mixture) {
  const Tensor* scales = lowering.weights(mixture.layer(1).scales);
  if (!scales || scales->rank() < 2) return false;
  std::vector<const Fact*> inputs;
  for (const Wire* wire : lowering.node.inputs()) {
    if (wire && inputs.size() >= mixture.layer(0).weights && !wire->fact.shape) return false;
    inputs.push_back(wire ? &wire->fact : nullptr);
  }
  try {
    mixture.check_layers({inputs, {}}, scales->dim(1));
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Rows are rounded only where ONNX Runtime rounds them, and never more coarsely.
MatMulNBits::Rounding choose_rounding(const MixtureOfExperts& mixture, int bits, int64_t columns,
                                      int64_t block_size) {
  using enum MatMulNBits::Rounding;
  if (block_size != mixture.stated_block_size()) return kNone;
  // For these shapes it looks sums up in tables of bytes, which err about as much as one byte here would.
  if (bits == 2) return block_size % 32 == 0 && columns % 128 == 0 ? kTwoBytes : kNone;
  // It has no float kernel for 8 bits, and no integer one for deeper blocks.
  return (bits == 8 || mixture.accuracy_level() == 4) && block_size <= 256 ? kOneByte : kNone;
}

/// Nothing if the layer cannot be packed, or its scales would be repeated too often.
std::optional<CodedLayer> find_coded_layer(const Lowering& lowering, const MixtureOfExperts& mixture,
                                           size_t index) {
  const ExpertLayer& layer = mixture.layer(index);
  constexpr int64_t kLeastRepeatedBlock = 64;
  CodedLayer found{.codes = lowering.weights(layer.weights),
                   .scales = lowering.weights(layer.scales),
                   .zero_points = lowering.weights(layer.zero_points)};
  if (!found.codes || !found.scales || (lowering.has_input(layer.zero_points) && !found.zero_points))
    return std::nullopt;
  if (found.codes->dtype() != DType::kUInt8 || found.scales->dtype() != DType::kFloat32) return std::nullopt;
  const int64_t columns = found.scales->dim(1);
  const int64_t depth = found.codes->size() / found.experts() / columns * layer.weights_in_element();
  const int64_t stored_block = depth / found.stored_blocks();
  // The greatest power of two that divides it.
  const int64_t block = std::min(stored_block & -stored_block, kMostBlock);
  if (block < (block == stored_block ? kLeastBlock : kLeastRepeatedBlock)) return std::nullopt;
  found.settings = {depth, columns, layer.bits, block};
  if (found.scales->rank() == 3)
    found.settings.rounding = choose_rounding(mixture, layer.bits, columns, stored_block);
  return found;
}

auto vector_sigmoid(const Kernels& kernels) {
  return [&kernels](float* values, int64_t count) {
    kernels.elementwise(
        {.opcode = Opcode::kSigmoid, .a = {values}, .out = values, .rows = 1, .columns = count});
  };
}

class PackedExperts {
 public:
  PackedExperts(const Lowering& lowering, const MixtureOfExperts& mixture,
                const std::array<CodedLayer, 2>& layers)
      : kernels_(lowering.kernels), mixture_(mixture) {
    for (size_t index = 0; index < layers.size(); ++index) {
      for (int64_t expert = 0; expert < layers[index].experts(); ++expert)
        products_[index].push_back(layers[index].pack(lowering, expert));
    }
  }

  void run(KernelContext& context) const {
    const auto apply_layer = [&](size_t layer, int64_t expert, const Tensor& rows) {
      const BlockedProduct& product = products_[layer][expert];
      const Tensor* biases = context.optional_input(mixture_.layer(layer).bias);
      Tensor result(DType::kFloat32, {rows.dim(0), product.columns()});
      Tensor scratch(DType::kFloat32, {product.scratch_floats(rows.dim(0), context.pool().threads())});
      const Destination out{.data = result.data<float>(),
                            .pitch = product.columns(),
                            .bias = biases ? biases->data<float>() + expert * product.columns() : nullptr};
      product.multiply(
          {rows.data<float>(), rows.dim(0), out, context.pool(), scratch.data<float>(), [](Range, Range) {}});
      return result;
    };
    mixture_.compute_with({apply_layer, vector_sigmoid(kernels_)}, context);
  }

 private:
  const Kernels& kernels_;
  const MixtureOfExperts& mixture_;
  std::array<std::vector<BlockedProduct>, 2> products_;
};

std::unique_ptr<Kernel> lower_packed_experts(const Lowering& lowering, const MixtureOfExperts& mixture) {
  if (!has_valid_layers(lowering, mixture)) return nullptr;
  const auto first = find_coded_layer(lowering, mixture, 0);
  const auto second = find_coded_layer(lowering, mixture, 1);
  if (!first || !second) return nullptr;
  std::vector<size_t> packed;
  for (const ExpertLayer* layer : {&mixture.layer(0), &mixture.layer(1)}) {
    packed.insert(packed.end(), {layer->weights, layer->scales});
    if (lowering.has_input(layer->zero_points)) packed.push_back(layer->zero_points);
  }
  return make_kernel(
      [experts = PackedExperts(lowering, mixture, {*first, *second})](const StepShapes&) {
        return Step{.description = "blocked experts",
                    .run = [&experts](KernelContext& context) { experts.run(context); }};
      },
      std::move(packed));
}

std::unique_ptr<Kernel> lower_experts(const Lowering& lowering) {
  const auto* mixture = lowering.as<MixtureOfExperts>();
  // Narrower floats are left to the portable kernel, around which they are converted.
  const auto is_usable = [](const Wire* wire) {
    return !wire || wire->fact.dtype == DType::kFloat32 || wire->fact.dtype == DType::kUInt8;
  };
  if (!mixture || !lowering.node.output() || !std::ranges::all_of(lowering.node.inputs(), is_usable))
    return nullptr;
  if (auto packed = lower_packed_experts(lowering, *mixture)) return packed;
  return make_kernel([mixture, &kernels = lowering.kernels](const StepShapes&) {
    const auto run = [mixture, &kernels](KernelContext& context) {
      mixture->compute_with(kernels.matrices->rows, vector_sigmoid(kernels), context);
    };
    return Step{.description = "row products", .run = run};
  });
}

const KernelRegistration kRegistration{lower_experts};

}  // namespace
}  // namespace sardonyx::cpu
