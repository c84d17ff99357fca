#pragma once

#include <cstdint>
#include <optional>

// What passes need to know about an operator beyond its shape rule. Each registration states it.
namespace sardonyx {

/// What an operator means for 16-bit floats. To lower a node is to turn it from float32 to 16 bits, which
/// converting a model does. To raise one is the opposite, which the CPU does to a 16-bit model.
enum class PrecisionRole : uint8_t {
  /// No operator may leave its role at this.
  kUnstated,
  /// Neither lowered nor raised, so it keeps the types in the file. This suits whatever is not float
  /// arithmetic.
  kKept,
  /// Raised, but never lowered. This is the safe choice for float arithmetic.
  kPrecise,
  /// Like kPrecise, and its results may well not fit 16 bits.
  kWidening,
  /// Lowered and raised. Its results are about as large as its operands.
  kPlain,
  /// Lowered and raised. Its results are small whatever its operands are.
  kBounded,
  /// Lowered and raised. A product, norm or attention, which sums in float32 inside its kernel.
  kLayer,
  /// Computes nothing, so it takes whichever type saves a Cast.
  kMovement,
  /// Gives indices or truth values. It is lowered only if its operands already are, and is not raised.
  kComparison,
};

enum class InputSet : uint8_t { kNone, kAllButFirst, kAll };

/// What an operator does to a model's raw inputs, which may need float32 until they are standardised.
enum class FeatureRole : uint8_t {
  kNone,
  /// Selects or converts them, so they are still raw afterwards.
  kPrepares,
  kRescales,
};

/// Only the role is required. The other defaults suit an ordinary operator.
struct OpTraits {
  PrecisionRole role = PrecisionRole::kUnstated;
  /// Overrides what the role says about raising.
  std::optional<bool> is_raised = std::nullopt;
  /// The inputs that are positions, counts, angles or scales, which rounding would spoil.
  InputSet exact_inputs = InputSet::kNone;
  /// Whether the other inputs, or the other outputs, stay float32 when the node is lowered.
  bool lowers_only_first_input = false;
  bool lowers_only_first_output = false;
  /// Whether it takes its inputs in any float type and gives the same results, as Shape does.
  bool reads_any_precision = false;
  /// Whether it picks a few elements of input 0, so that converting all of that input would be a waste.
  bool reads_table = false;
  FeatureRole features = FeatureRole::kNone;
  /// Whether a Transpose may move through it, because it treats each element of its broadcast inputs alike.
  bool ignores_layout = false;
};

}  // namespace sardonyx
