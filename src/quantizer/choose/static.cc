#include <cmath>

#include "base/convert.h"
#include "base/copy.h"
#include "quantizer/choose/choices.h"
#include "quantizer/choose/encoder.h"
#include "quantizer/choose/roundings.h"
#include "quantizer/statistics.h"

namespace sardonyx::quantizer {
namespace {

/// A little less than the writer allows a bias.
constexpr double kMostBiasSteps = 0.99 * 0x1p30;

/// Attention masks hold the type's least number, or near it. Beside that, all others would get one code.
bool can_be_coded(Range range, DType dtype) {
  const float limit = dtype == DType::kFloat16 ? 3e4F : 1e30F;
  return range.least > -limit && range.greatest < limit;
}

bool needs_range(const std::string& name, const RoundedValue& value, const QuantizerOptions& options) {
  const auto given = options.overrides.find(name);
  return value.source == name && !value.constant && !value.known_range &&
         (given == options.overrides.end() || !given->second.scale);
}

/// Nothing for a value that stays in floats.
std::optional<Coding> own_coding(const std::string& name, const RoundedValue& value,
                                 const QuantizerOptions& options, const ValueRanges& ranges) {
  const CodingRequest request{
      name, (value.is_weight ? weight_code_type : activation_code_type)(options, value.dtype), value.axis};
  if (value.constant) {
    const Tensor floats = converted(*value.constant, DType::kFloat32);
    if (!can_be_coded(find_extremes(floats.values<float>()).value(), value.dtype)) return std::nullopt;
    return coding_of_constant(floats, request, options);
  }
  std::pair<float, float> ends = value.known_range.value_or(std::pair(0.0F, 0.0F));
  if (needs_range(name, value, options)) {
    const auto found = ranges.find(name);
    // The data may never have led into a branch.
    if (found == ranges.end() && value.is_in_subgraph) return std::nullopt;
    if (found == ranges.end()) {
      fail(ErrorCode::kInvalidArgument,
           "There is no range for '{}'. Calibrate all the operators that are to be quantised.", name);
    }
    ends = found->second;
    // States and caches often start as zeros or empty, which says nothing of what they hold later.
    if (ends == std::pair(0.0F, 0.0F) && options.least_width == 0 && !options.overrides.contains(name))
      return std::nullopt;
  }
  const Range range{ends.first, ends.second};
  return can_be_coded(range, value.dtype) ? std::optional(coding_of_range(range, request, options))
                                          : std::nullopt;
}

void add_values(Recipe& recipe, const Roundings& roundings, const QuantizerOptions& options,
                const ValueRanges& ranges) {
  std::map<std::string, std::optional<Coding>> codings;
  for (const auto& [name, value] : roundings.values) {
    if (value.source == name) codings[name] = own_coding(name, value, options, ranges);
  }
  for (const auto& [name, value] : roundings.values) {
    // Clamps in a row pass a coding back along all of them.
    const RoundedValue* last = &value;
    while (!codings.contains(last->source)) last = &roundings.values.at(last->source);
    if (const std::optional<Coding>& coding = codings.at(last->source))
      recipe.values[name] = {*coding, value.is_for_all ? std::set<std::string>() : value.readers,
                             options.dedicates_pairs};
  }
}

const Coding* single_coding(const Recipe& recipe, const std::string& name) {
  const auto found = recipe.values.find(name);
  return found == recipe.values.end() || found->second.coding.axis ? nullptr : &found->second.coding;
}

/// The bias counts in steps of the input's scale times the weights', and must fit 32 bits.
void make_room_for_bias(const Layer& layer, float input_scale, CodedTensor& weights) {
  const std::vector<double> bias = to_doubles(*layer.bias);
  Coding coding = weights.coding;
  if (coding.axis && (coding.axis != layer.channel_axis || coding.scales.size() != std::ssize(bias))) return;
  // A bias that masks channels stays in floats, since its scale would leave the weights no codes.
  if (!can_be_coded(find_extremes(layer.bias->values<float>()).value_or(Range{}), DType::kFloat32)) return;
  coding.scales = coding.scales.clone();
  bool has_grown = false;
  for (size_t i = 0; i < bias.size(); ++i) {
    float& scale = coding.scales.data<float>()[coding.axis ? i : 0];
    const auto least = static_cast<float>(std::abs(bias[i]) / kMostBiasSteps / input_scale);
    if (!(least > scale) || std::isinf(least)) continue;
    scale = least;
    has_grown = true;
  }
  if (has_grown) weights = encode(layer.weights, std::move(coding));
}

void add_layers(Recipe& recipe, const Roundings& roundings, const QuantizerOptions& options) {
  WeightEncoder encoder;
  for (const Layer& layer : roundings.layers) {
    CodingRequest request{layer.node->input(1)->name, weight_code_type(options, layer.weights.dtype())};
    if (options.is_per_channel && (layer.weights.rank() == 2 || !layer.node->is("MatMul"))) {
      const auto given = options.channel_axes.find(layer.node->op_type);
      request.axis = given == options.channel_axes.end() ? layer.channel_axis : given->second;
      // ONNX Runtime's convolutions take only one zero point.
      request.type.is_symmetric |= layer.node->is("Conv") || layer.node->is("ConvTranspose");
    }
    recipe.layers[layer.name].codes_bias = options.codes_bias;
    encoder.add(recipe.layers[layer.name].weights, layer.weights, request, options);
  }
  encoder.run();
  for (const Layer& layer : roundings.layers) {
    const Coding* input = single_coding(recipe, layer.input);
    if (input && layer.bias && layer.weights.dtype() == DType::kFloat32 && options.codes_bias &&
        options.makes_room_for_bias)
      make_room_for_bias(layer, *input->scales.data<float>(), recipe.layers[layer.name].weights);
  }
}

void add_shifts(Recipe& recipe, const Roundings& roundings) {
  for (const auto& [node, shift] : roundings.shifted_norms) {
    const Coding* input = single_coding(recipe, node->input(0)->name);
    const Coding* gain = single_coding(recipe, node->input(1)->name);
    const std::optional<Range> range = find_extremes(shift.values<float>());
    if (!input || !gain || !range) continue;
    const float scale = *input->scales.data<float>() * *gain->scales.data<float>();
    if (!std::isnormal(scale) || !(std::max(-range->least, range->greatest) / scale < kMostBiasSteps))
      continue;
    const Coding coding{scalar_tensor(DType::kFloat32, scale), zeros(DType::kInt32, {})};
    recipe.values.try_emplace(node->input(2)->name, ValueRecipe{coding, {key_of(*node)}});
  }
}

}  // namespace

std::vector<std::string> values_to_round(const Model& model, const QuantizerOptions& options) {
  std::vector<std::string> names;
  for (const auto& [name, value] : find_roundings(model, options).values) {
    if (needs_range(name, value, options)) names.push_back(name);
  }
  return names;
}

Recipe static_recipe(const Model& model, const QuantizerOptions& options, const ValueRanges& ranges) {
  const Roundings roundings = find_roundings(model, options);
  Recipe recipe{.keeps_float_constants = options.keeps_float_constants,
                .keeps_idle_clamps = options.keeps_idle_clamps,
                .uses_contributed_operators = options.uses_contributed_operators};
  add_values(recipe, roundings, options, ranges);
  add_layers(recipe, roundings, options);
  add_shifts(recipe, roundings);
  if (options.uses_integer_operators) recipe.integer_operators = options.nodes;
  return recipe;
}

}  // namespace sardonyx::quantizer
