#include "passes/precision/roles.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/dtype.h"

namespace sardonyx {
namespace {

using enum PrecisionRole;
using Names = std::initializer_list<std::string_view>;

constexpr int kNever = std::numeric_limits<int>::max();

struct Traits {
  PrecisionRole role = kKept;
  /// The first opsets with each type. Cast has float16 in today's form from 6, and bfloat16 from 13.
  int bfloat16_since = kNever;
  int float16_since = 6;
};

std::unordered_map<std::string_view, Traits> make_table() {
  std::unordered_map<std::string_view, Traits> table;
  const auto add = [&](Traits traits, Names names) {
    for (const std::string_view name : names) table.emplace(name, traits);
  };
  add({kWidening}, {"Cosh",       "CumProd",   "CumSum",          "DFT",          "DequantizeLinear",
                    "Det",        "Exp",       "Expm1",           "GlobalLpPool", "LpPool",
                    "Pow",        "Range",     "Reciprocal",      "ReduceL1",     "ReduceL2",
                    "ReduceProd", "ReduceSum", "ReduceSumSquare", "STFT",         "Sinh",
                    "Tan"});

  add({kPlain, 13}, {"Abs",
                     "Add",
                     "Clip",
                     "Div",
                     "GeGLU",
                     "Gelu",
                     "Max",
                     "Mean",
                     "Min",
                     "Mul",
                     "Neg",
                     "ReduceMax",
                     "ReduceMean",
                     "ReduceMin",
                     "Relu",
                     "Resize",
                     "RotaryEmbedding",
                     "Sqrt",
                     "Sub",
                     "Sum",
                     "SwiGLU",
                     "Swish"});
  add({kPlain, 16}, {"LeakyRelu", "PRelu"});
  add({kPlain, 22}, {"AveragePool", "Elu", "GlobalAveragePool", "GlobalMaxPool", "HardSwish", "MaxPool",
                     "Mish", "Selu", "Softplus"});
  add({kPlain, 22, 10}, {"ThresholdedRelu"});
  add({kPlain, 28, 28}, {"Celu"});
  add({kPlain}, {"Upsample"});

  add({kBounded, 13}, {"Erf", "LogSoftmax", "Sigmoid", "Sign", "Softmax", "Tanh"});
  add({kBounded, 22}, {"HardSigmoid", "Softsign"});

  add({kLayer, 13},
      {"Attention", "FusedAttention", "Gemm", "GroupNormalization", "LRN", "MatMul", "RMSNormalization"});
  add({kLayer, 14}, {"BatchNormalization"});
  add({kLayer, 17, 17}, {"LayerNormalization"});
  add({kLayer, 22}, {"Conv", "ConvTranspose", "InstanceNormalization", "LpNormalization"});
  add({kLayer, 28}, {"Einsum"});

  add({kMovement, 13}, {"CastLike",      "CenterCropPad", "Concat",       "DepthToSpace",   "Dropout",
                        "Expand",        "Flatten",       "Gather",       "GatherElements", "GatherND",
                        "Identity",      "Pad",           "Regroup",      "Reshape",        "ScatterElements",
                        "ScatterND",     "Slice",         "SpaceToDepth", "Split",          "Squeeze",
                        "TensorScatter", "Tile",          "Transpose",    "Trilu",          "Unsqueeze"});
  add({kMovement, 16}, {"Where"});
  add({kMovement, 20}, {"ConstantOfShape"});
  add({kMovement, 28}, {"Compress", "ReverseSequence"});

  add({kComparison, 13}, {"ArgMax", "ArgMin", "Greater", "IsNaN", "Less"});
  add({kComparison, 13, 11}, {"Equal"});
  add({kComparison, 16}, {"GreaterOrEqual", "LessOrEqual"});
  add({kComparison, 20, 20}, {"IsInf"});
  return table;
}

Traits traits_of(const Node& node) {
  static const std::unordered_map<std::string_view, Traits> kTable = make_table();
  const auto found = kTable.find(node.op_type);
  return found != kTable.end() && node.is(node.op_type) ? found->second : Traits{};
}

bool is_one_of(const Node& node, Names names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
}

bool is_float32(const Wire* wire) {
  return wire && wire->fact.is_tensor() && wire->fact.dtype == DType::kFloat32;
}

bool accumulates(const Node& scatter) {
  const Attribute* reduction = find_attribute(scatter.attributes, "reduction");
  const std::string* kind = reduction ? std::get_if<std::string>(&reduction->content) : nullptr;
  return kind && (*kind == "add" || *kind == "mul");
}

}  // namespace

PrecisionRole operator_role(const Node& node) { return traits_of(node).role; }

PrecisionRole precision_role(const Node& node) {
  // A square is a Pow by another name.
  if (node.is("Mul") && node.input(0) == node.input(1)) return kWidening;
  if (is_one_of(node, {"ScatterElements", "ScatterND"}) && accumulates(node)) return kWidening;
  if (node.is("BatchNormalization") && node.outputs().size() > 1) return kKept;
  if (node.is("CastLike") && !std::ranges::all_of(node.inputs(), is_float32)) return kKept;
  const PrecisionRole role = traits_of(node).role;
  // Float scales or a float mask do not make a node with other data a float32 node.
  const bool has_float32_data = is_float32(role == kComparison ? node.input(0) : node.output(0));
  return has_float32_data ? role : kKept;
}

bool is_lowered_input(const Node& node, size_t index) {
  return is_float32(node.input(index)) && (index == 0 || !is_one_of(node, {"Dropout", "Resize", "Upsample"}));
}

bool is_lowered_output(const Node& node, size_t index) {
  return is_float32(node.output(index)) && (index == 0 || !node.is("LayerNormalization"));
}

bool needs_exact_input(const Node& node, size_t index) {
  if (is_one_of(node, {"Cast", "CastLike"})) return index == 0 && is_integer(node.output()->fact.dtype);
  if (is_one_of(node, {"DequantizeLinear", "GridSample", "MaxRoiPool", "QLinearConv", "QLinearMatMul",
                       "QuantizeLinear", "Resize", "RoiAlign", "Upsample"}))
    return index > 0;
  return is_one_of(node, {"AffineGrid", "Ceil", "Cos", "Floor", "Log", "Mod", "NonMaxSuppression", "OneHot",
                          "Range", "Round", "Sin", "Tan"});
}

bool reads_any_precision(const Node& node) { return is_one_of(node, {"Cast", "Lengths", "Shape", "Size"}); }

bool standard_allows(const Node& node, DType target) {
  const Traits traits = traits_of(node);
  return node.opset >= (target == DType::kFloat16 ? traits.float16_since : traits.bfloat16_since);
}

}  // namespace sardonyx
