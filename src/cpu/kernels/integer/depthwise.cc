#include "cpu/kernels/depthwise_rows.h"
#include "cpu/kernels/integer/dot.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The upper half of each weight is zero, so that of an input does not count.
struct Codes {
  using Element = uint8_t;

  template <class Access>
  HWY_INLINE Vec load(const uint8_t* from, Access access) const {
    return hn::BitCast(Tag(), hn::Xor(load_codes(from, access), sign) - zero_point);
  }
  HWY_INLINE static void add_product(Vec& sum, Vec input, Vec weight) {
    IntVec total = hn::BitCast(IntTag(), sum);
    add_short_products(total, hn::BitCast(IntTag(), input), hn::BitCast(IntTag(), weight));
    sum = hn::BitCast(Tag(), total);
  }

  IntVec sign;
  IntVec zero_point;
};

}  // namespace

void depthwise_row_of_codes(const DepthwiseRow& job, const Coding& input) {
  const int32_t sign = input.is_signed ? 0x80 : 0;
  depthwise_row_of(Codes{splat_int(sign), splat_int(input.zero + sign)}, job);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
