#pragma once

#include <string>
#include <vector>

#include "quantizer/tuning/units.h"

// Where the channels of a value can be scaled, and the scale undone in the weights that read it.
namespace sardonyx::quantizer::tuning {

/// Values whose channels must all be scaled alike, such as those along a residual path.
struct ChannelGroup {
  Graph* graph = nullptr;
  /// Whether the channels lie along axis 1, or else the last one.
  bool is_image = false;
  /// The convolutions and norms that make the values. Without any, scaling takes a Mul node.
  std::vector<Node*> sources;
  std::vector<Node*> readers;
  /// The values that will be rounded.
  std::vector<std::string> rounded_values;
};

std::vector<ChannelGroup> find_channel_groups(Model& model, const std::vector<Unit>& units);

/// A reader, with its weights as they are now.
Layer current_layer(const Node& reader);

/// Divides each channel by its factor, and multiplies the readers' weights by it. The model needs refresh().
void move_into_weights(const ChannelGroup& group, const std::vector<float>& factors, int opset);

/// What a convolution's result becomes in the Relu or Clip that alone reads it, if there is one.
const Wire* activated_output(const Node& conv);

}  // namespace sardonyx::quantizer::tuning
