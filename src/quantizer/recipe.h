#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "quantizer/coding.h"

// What to do to a model. It says nothing of how the codes were chosen. Whatever it does not name stays as it
// is.
namespace sardonyx::quantizer {

enum class Form : uint8_t {
  /// The input is rounded to uint8 in each run: DynamicQuantizeLinear, then MatMulInteger or ConvInteger. The
  /// codes have 8 bits, with one scale or one for each channel.
  kDynamic,
  /// The weights come from a DequantizeLinear. The layer runs in integers if Recipe::values has its input.
  /// A Gather picks codes, and decodes only those.
  kQdq,
  /// MatMulNBits, or GatherBlockQuantized. The codes are unsigned, in blocks along the summed axis, or for a
  /// Gather the last one. A table with the very codes of a product, transposed, shares them in the file.
  kBlocks,
};

/// What is appended to the names of a layer's weights and of its node.
struct Suffixes {
  std::string codes = "_quantized";
  std::string scales = "_scale";
  std::string zero_points = "_zero_point";
  std::string node;
};

struct LayerRecipe {
  Form form = Form::kQdq;
  /// In the shape of Layer::weights. Layers whose codes are the same memory share them in the file.
  CodedTensor weights;
  /// float32, one for each channel. It takes the place of Layer::bias, or else is added to the result.
  std::optional<Tensor> bias;
  /// For kQdq: whether the bias of a Conv or Gemm becomes int32, as it must for some runtimes to use
  /// integers.
  bool codes_bias = true;
  /// For kBlocks: MatMulNBits's attribute. At 4, the input may be rounded to 8 bits.
  int64_t accuracy_level = 0;
  Suffixes suffixes;
};

struct ValueRecipe {
  Coding coding;
  /// The nodes that read the rounded value, by key_of(). Empty for all, and the graph's outputs too.
  std::set<std::string> readers;
  /// Whether each reader gets its own two nodes.
  bool is_dedicated = false;
};

struct Recipe {
  /// By Layer::name.
  std::map<std::string, LayerRecipe> layers;
  /// The values that pass through QuantizeLinear and DequantizeLinear. A constant is stored as codes.
  std::map<std::string, ValueRecipe> values;
  /// Nodes, by key_of(), that merge with those two operators around them into QLinearConv and the
  /// like, where there is such an operator.
  std::set<std::string> integer_operators;
  /// LSTM, Attention and EmbedLayerNormalization nodes that become their quantised forms in com.microsoft,
  /// with the codes for their inputs. Also MatMul nodes without weights, whose operands are both rounded in
  /// each run.
  std::map<std::string, std::map<size_t, CodedTensor>> dynamic_operators;

  /// Whether constants stay floats in front of a QuantizeLinear, in place of the codes of kQdq and `values`.
  bool keeps_float_constants = false;
  /// Whether a Relu or Clip stays although the rounding after it does its work.
  bool keeps_idle_clamps = false;
  /// Whether QuantizeLinear and DequantizeLinear are com.microsoft's, which need no newer opset.
  bool uses_contributed_operators = false;
};

}  // namespace sardonyx::quantizer
