#include "ops/linear/quantized_formulas.h"

#include "base/error.h"

namespace sardonyx::formula {

void check_bytes(const Wire* input, std::string_view name) {
  if (!input || input->fact.is_blank()) return;
  const DType dtype = input->fact.dtype;
  require(dtype == DType::kInt8 || dtype == DType::kUInt8, "{} must be int8 or uint8, not {}", name, dtype);
}

Wire* scaled_sums(Builder& builder, Wire* sums, Wire* input_scale, Wire* weight_scale) {
  Wire* scale = builder.add(
      "Mul", {builder.cast(input_scale, DType::kFloat32), builder.cast(weight_scale, DType::kFloat32)});
  return builder.add("Mul", {builder.cast(sums, DType::kFloat32), scale});
}

Wire* requantized(Builder& builder, Wire* sums, Wire* scale, Wire* output_scale, Wire* output_zero) {
  Wire* ratio = builder.add("Div", {scale, builder.reshape(builder.cast(output_scale, DType::kFloat32), {})});
  return builder.add("QuantizeLinear",
                     {builder.add("Mul", {builder.cast(sums, DType::kFloat32), ratio}),
                      builder.scalar(DType::kFloat32, 1), builder.reshape(output_zero, {})});
}

}  // namespace sardonyx::formula
