#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {

// Without instructions for it, Highway's conversion neither rounds to the nearest nor keeps infinities.
#ifndef SARDONYX_BASELINE
namespace {

using HalfTag = hn::Rebind<hwy::float16_t, Tag>;

/// Calls convert(in, out) for each vector. The last goes through buffers.
template <class From, class To, class Convert>
HWY_INLINE void convert_all(const From* in, int64_t count, To* out, const Convert& convert) {
  for (; count >= kLanes; count -= kLanes, in += kLanes, out += kLanes) convert(in, out);
  From last[kLanes] = {};
  To converted[kLanes];
  std::memcpy(last, in, count * sizeof(From));
  convert(last, converted);
  std::memcpy(out, converted, count * sizeof(To));
}

void from_float16(const uint16_t* in, int64_t count, float* out) {
  convert_all(in, count, out, [](const uint16_t* from, float* to) SARDONYX_LAMBDA {
    Whole::store(hn::PromoteTo(Tag(), hn::LoadU(HalfTag(), reinterpret_cast<const hwy::float16_t*>(from))),
                 to);
  });
}

void to_float16(const float* in, int64_t count, uint16_t* out) {
  convert_all(in, count, out, [](const float* from, uint16_t* to) SARDONYX_LAMBDA {
    hn::StoreU(hn::DemoteTo(HalfTag(), Whole::load(from)), HalfTag(), reinterpret_cast<hwy::float16_t*>(to));
  });
}

}  // namespace

void add_conversion_kernels(Kernels& table) {
  table.from_float16 = from_float16;
  table.to_float16 = to_float16;
}
#else
void add_conversion_kernels(Kernels& /*table*/) {}
#endif

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
