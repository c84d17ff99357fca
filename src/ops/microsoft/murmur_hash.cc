#include <bit>
#include <cstring>

#include "ops/core/registry.h"

namespace sardonyx {
namespace {

uint32_t scrambled(uint32_t word) { return std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U; }

/// The variant x86_32.
uint32_t murmur_hash3(std::span<const std::byte> bytes, uint32_t seed) {
  static_assert(std::endian::native == std::endian::little);
  const auto length = static_cast<uint32_t>(bytes.size());
  uint32_t hash = seed;
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
    uint32_t word = 0;
    std::memcpy(&word, bytes.data(), 4);
    hash = std::rotl(hash ^ scrambled(word), 13) * 5 + 0xE6546B64U;
  }
  uint32_t tail = 0;
  for (size_t i = 0; i < bytes.size(); ++i) tail |= std::to_integer<uint32_t>(bytes[i]) << 8 * i;
  hash ^= scrambled(tail) ^ length;
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash ^ hash >> 16;
}

/// Hashes the bytes of each string or number.
class MurmurHash3 final : public Op {
 public:
  explicit MurmurHash3(AttributeReader& attributes)
      : seed_(static_cast<uint32_t>(attributes.get<int64_t>("seed", 0))),
        result_type_(attributes.get<int64_t>("positive", 1) == 1 ? DType::kUInt32 : DType::kInt32) {}

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    const DType dtype = context.dtype(0);
    require(dtype == DType::kUndefined || dtype == DType::kString || bit_width(dtype) >= 32,
            "the input must be strings, or numbers of 32 or 64 bits, but it is {}", dtype);
    context.set_dtype(0, result_type_);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& keys = context.input(0);
    const auto* strings = keys.dtype() == DType::kString ? keys.data<std::string>() : nullptr;
    const size_t size = element_size(keys.dtype());
    auto* hashes = reinterpret_cast<uint32_t*>(context.output().bytes());
    context.pool().for_ranges(keys.size(), 20, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        hashes[i] = murmur_hash3(
            strings ? std::as_bytes(std::span(strings[i])) : std::span(keys.bytes() + i * size, size), seed_);
      }
    });
  }

 private:
  uint32_t seed_;
  DType result_type_;
};

const OpRegistration kRegistration{
    {"MurmurHash3", make_op<MurmurHash3>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace
}  // namespace sardonyx
