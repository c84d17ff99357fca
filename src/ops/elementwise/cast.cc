#include "ops/elementwise/cast.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>

#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/symbolic.h"

namespace sardonyx {
namespace {

/// Nothing unless the whole text, apart from spaces around it, is a number that fits.
template <class T>
std::optional<T> parse(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

double parse_real(const std::string& text) {
  const std::optional<double> value = parse<double>(text);
  require(value.has_value(), "the string '{}' is not a number within the range of float64", text);
  return *value;
}

/// Fractions are truncated. The result has the bits of an int64 or a uint64.
uint64_t parse_integer(const std::string& text) {
  if (const std::optional<int64_t> value = parse<int64_t>(text)) return *value;
  if (const std::optional<uint64_t> value = parse<uint64_t>(text)) return *value;
  const double value = parse_real(text);
  require(value > -0x1p63 && value < 0x1p64, "the string '{}' is beyond the range of the integers", text);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

Tensor parse_all(const Tensor& strings, bool as_integers) {
  Tensor numbers(as_integers ? DType::kUInt64 : DType::kFloat64, strings.shape());
  if (as_integers) {
    std::ranges::transform(strings.values<std::string>(), numbers.data<uint64_t>(), parse_integer);
  } else {
    std::ranges::transform(strings.values<std::string>(), numbers.data<double>(), parse_real);
  }
  return numbers;
}

/// Eight digits, as ONNX Runtime prints. Models look such text up among their keys.
std::string print_real(double value) {
  constexpr int kDigits = 8;
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  std::array<char, 32> text{};
  return {
      text.data(),
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, kDigits).ptr};
}

void print_all(const Tensor& numbers, Tensor& strings) {
  const DType dtype = numbers.dtype();
  const DType wide = bit_width(dtype) == 64 ? dtype : is_float(dtype) ? DType::kFloat32 : DType::kInt64;
  const Tensor values = converted(numbers, wide);
  dispatch_numeric(wide, [&]<class T>() {
    std::ranges::transform(values.values<T>(), strings.data<std::string>(), [](T value) {
      if constexpr (std::is_integral_v<T>) {
        return std::to_string(value);
      } else {
        return print_real(value);
      }
    });
  });
}

/// The first opset names the type: "FLOAT", "INT32".
DType read_target(AttributeReader& attributes) {
  const Attribute* attribute = find_attribute(attributes.node().attributes, "to");
  if (attributes.opset() >= 6 || !attribute || !std::holds_alternative<std::string>(attribute->content))
    return attributes.get<DType>("to");
  const auto name = attributes.get<std::string>("to");
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  for (int number = 1; number < kDTypeCount; ++number) {
    if (std::ranges::equal(name, onnx_name(dtype_from_onnx(number)), same_letter))
      return dtype_from_onnx(number);
  }
  fail("the attribute 'to' is '{}', which is not an element type", name);
}

Rounding read_rounding(AttributeReader& attributes) {
  using enum Rounding::Direction;
  return {attributes.get<bool>("saturate", true),
          attributes.choice<Rounding::Direction>("round_mode",
                                                 {{"up", kUp}, {"down", kDown}, {"nearest", kNearest}})};
}

std::shared_ptr<const Op> make_cast(AttributeReader& attributes) {
  const DType to = read_target(attributes);
  require(!is_complex(to), "nothing can be cast to {}", to);
  return share(new Cast(to, read_rounding(attributes)));
}

class CastLike final : public CompositeOp {
 public:
  explicit CastLike(AttributeReader& attributes) : attributes_(attributes.node().attributes) {
    read_rounding(attributes);
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(1));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    if (inputs.dtype(1) == DType::kUndefined) throw NotKnownYet{};
    if (inputs.dtype(0) == inputs.dtype(1)) return {inputs[0]};
    Attributes attributes = attributes_;
    set_attribute(attributes, "to", static_cast<int64_t>(inputs.dtype(1)));
    return {builder.add("Cast", {inputs[0]}, std::move(attributes))};
  }

 private:
  Attributes attributes_;
};

class BitCast final : public Op {
 public:
  explicit BitCast(AttributeReader& attributes) : to_(attributes.get<DType>("to")) {}

  void infer(ShapeContext& context) const override {
    const DType from = context.dtype(0);
    require(to_ != DType::kString && (from == DType::kUndefined || bit_width(from) == bit_width(to_)),
            "{} cannot be read as {}: both must be numbers of one width", from, to_);
    context.set_dtype(0, to_);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    if (to_ != DType::kBool) {
      std::memcpy(output.bytes(), input.bytes(), output.byte_size());
      return;
    }
    // Every other kernel relies on a bool being 0 or 1.
    std::transform(input.bytes(), input.bytes() + input.size(), output.data<bool>(),
                   [](std::byte bits) { return bits != std::byte{0}; });
  }

 private:
  DType to_;
};

const OpRegistration kRegistration{
    {"BitCast", make_op<BitCast>, {PrecisionRole::kKept}},
    {"Cast",
     make_cast,
     {.role = PrecisionRole::kKept,
      .reads_any_precision = true,
      .features = FeatureRole::kPrepares,
      .ignores_layout = true}},
    {"CastLike", make_op<CastLike>, {PrecisionRole::kMovement}},
};

}  // namespace

void Cast::infer(ShapeContext& context) const {
  context.set_dtype(0, to);
  context.set_shape(0, context.shape(0));
  follow_elements(context, [&](std::span<const Dim> x) -> std::optional<Dim> {
    if (to == DType::kInt64 || context.dtype(0) == to) return x[0];
    if (to == DType::kInt32) return context.dtype(0) == DType::kBool ? x[0] : as_int32(x[0]);
    if (to != DType::kBool) return std::nullopt;
    return 1 - apply_symbolically(Opcode::kEqual, context.dtype(0), x[0], 0).value();
  });
}

void Cast::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  if (input.dtype() == to) return convert_into(input, output);
  if (input.dtype() == DType::kString)
    return convert_into(parse_all(input, is_integer(to)), output, rounding);
  if (to == DType::kString) return print_all(input, output);
  convert_in_parallel(input, output, context.pool(), rounding);
}

void convert_in_parallel(const Tensor& from, Tensor& to, ThreadPool& pool, const Rounding& rounding) {
  pool.for_ranges(from.size(), 1, [&](int64_t begin, int64_t end) {
    if (end - begin == from.size()) return convert_into(from, to, rounding);
    const auto part = [&](Tensor whole) {
      return Tensor(whole.dtype(), {end - begin}, whole.bytes() + begin * element_size(whole.dtype()));
    };
    Tensor target = part(to);
    convert_into(part(from), target, rounding);
  });
}

}  // namespace sardonyx
