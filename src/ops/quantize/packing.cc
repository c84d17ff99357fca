// Pack and Unpack: lines of small codes as streams of bits.

#include <algorithm>
#include <bit>

#include "base/copy.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// Codes are the digits of group numbers, and those follow one another bit by bit, least significant first.
struct Grouping {
  explicit Grouping(AttributeReader& attributes) {
    const std::optional<int64_t> bits = attributes.find<int64_t>("bits");
    const std::optional<int64_t> given_radix = attributes.find<int64_t>("radix");
    const std::optional<int64_t> given_size = attributes.find<int64_t>("group_size");
    require(bits ? !given_radix && !given_size : given_radix && given_size,
            "either 'bits' must be given, or both 'radix' and 'group_size'");
    if (bits) require(*bits >= 1 && *bits <= 8, "the attribute 'bits' is {}, but must lie in [1, 8]", *bits);
    radix = bits ? int64_t{1} << *bits : *given_radix;
    size = given_size.value_or(1);
    require(radix >= 2 && radix <= 256, "the attribute 'radix' is {}, but must lie in [2, 256]", radix);
    require(size >= 1, "the attribute 'group_size' is {}, but must be positive", size);
    int64_t combinations = 1;
    for (int64_t i = 0; i < size; ++i) {
      require(!__builtin_mul_overflow(combinations, radix, &combinations),
              "a group of {} codes in radix {} does not fit in int64", size, radix);
    }
    width = static_cast<int>(std::bit_width(static_cast<uint64_t>(combinations - 1)));
  }

  Dim unit_count(const Dim& codes, DType unit) const {
    return ceil_div(ceil_div(codes, Dim(size)) * width, Dim(bit_width(unit)));
  }

  int64_t radix = 2;
  int64_t size = 1;
  /// The bits of one group.
  int width = 1;
};

/// Calls body(unit, shift, bit) for each piece of a field that lies in one unit: bit `bit` of the field is
/// bit `shift` of unit number `unit`.
template <class Unit, class Body>
void for_each_piece(int64_t first_bit, int width, Body body) {
  constexpr int kUnitBits = 8 * sizeof(Unit);
  for (int bit = 0; bit < width;) {
    const auto shift = static_cast<int>((first_bit + bit) % kUnitBits);
    body((first_bit + bit) / kUnitBits, shift, bit);
    bit += kUnitBits - shift;
  }
}

/// Calls body(codes, units) with the offsets at which each line begins. Both have the stride `codes.inner`.
void for_each_line(const AxisSplit& codes, int64_t unit_count, ThreadPool& pool,
                   FunctionRef<void(int64_t, int64_t)> body) {
  pool.for_ranges(codes.outer * codes.inner, 16 * codes.length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t outer = line / codes.inner * codes.inner;
      body(outer * codes.length + line - outer, outer * unit_count + line - outer);
    }
  });
}

class Pack final : public Op {
 public:
  explicit Pack(AttributeReader& attributes)
      : grouping_(attributes),
        axis_(attributes.get<int64_t>("axis", -1)),
        unit_(attributes.get<DType>("output_type", DType::kUInt8)) {
    require(unit_ == DType::kUInt8 || unit_ == DType::kUInt32, "the output must be uint8 or uint32, not {}",
            unit_);
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, unit_);
    Dims shape = context.shape(0);
    Dim& length = shape[normalize_axis(axis_, shape.size())];
    length = grouping_.unit_count(length, unit_);
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const AxisSplit split = split_at_axis(input.shape(), normalize_axis(axis_, input.rank()));
    fill_zero(output);
    dispatch<uint8_t, uint32_t>(unit_, [&]<class Unit>() {
      for_each_line(split, output.dim(axis_), context.pool(), [&](int64_t codes, int64_t units) {
        pack_line(input.data<uint8_t>() + codes, output.data<Unit>() + units, split);
      });
    });
  }

 private:
  template <class Unit>
  void pack_line(const uint8_t* codes, Unit* units, const AxisSplit& split) const {
    for (int64_t first = 0, first_bit = 0; first < split.length;
         first += grouping_.size, first_bit += grouping_.width) {
      uint64_t group = 0;
      for (int64_t i = std::min(first + grouping_.size, split.length); i-- > first;) {
        const int code = codes[i * split.inner];
        require(code < grouping_.radix, "the code {} is too large: each must be below {}", code,
                grouping_.radix);
        group = group * grouping_.radix + code;
      }
      for_each_piece<Unit>(first_bit, grouping_.width, [&](int64_t unit, int shift, int bit) {
        units[unit * split.inner] |= static_cast<Unit>(group >> bit << shift);
      });
    }
  }

  Grouping grouping_;
  int64_t axis_;
  DType unit_;
};

class Unpack final : public Op {
 public:
  explicit Unpack(AttributeReader& attributes)
      : grouping_(attributes), axis_(attributes.get<int64_t>("axis", -1)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kUInt8);
    Dims shape = context.shape(0);
    context.shape_of_rank(1, 0);
    const Dim count = context.lengths(1).front();
    const Dim units = std::exchange(shape[normalize_axis(axis_, shape.size())], count);
    context.set_shape(0, std::move(shape));
    if (context.dtype(0) == DType::kUndefined) return;
    // Bounds the count, so that the arithmetic below cannot overflow.
    if (count.is_known()) element_count(Shape{count.value()});
    const Dim expected = grouping_.unit_count(count, context.dtype(0));
    require(may_equal(units, expected), "{} codes take {} words, but axis {} has {}", count, expected, axis_,
            units);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const AxisSplit split = split_at_axis(output.shape(), normalize_axis(axis_, output.rank()));
    dispatch<uint8_t, uint32_t>(input.dtype(), [&]<class Unit>() {
      for_each_line(split, input.dim(axis_), context.pool(), [&](int64_t codes, int64_t units) {
        unpack_line(input.data<Unit>() + units, output.data<uint8_t>() + codes, split);
      });
    });
  }

 private:
  template <class Unit>
  void unpack_line(const Unit* units, uint8_t* codes, const AxisSplit& split) const {
    for (int64_t first = 0, first_bit = 0; first < split.length;
         first += grouping_.size, first_bit += grouping_.width) {
      uint64_t group = 0;
      for_each_piece<Unit>(first_bit, grouping_.width, [&](int64_t unit, int shift, int bit) {
        group |= uint64_t{units[unit * split.inner]} >> shift << bit;
      });
      group &= (uint64_t{1} << grouping_.width) - 1;
      for (int64_t i = first; i < std::min(first + grouping_.size, split.length);
           ++i, group /= grouping_.radix)
        codes[i * split.inner] = group % grouping_.radix;
    }
  }

  Grouping grouping_;
  int64_t axis_;
};

const OpRegistration kRegistration{
    {"Pack", make_op<Pack>, {PrecisionRole::kKept}},
    {"Unpack", make_op<Unpack>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
