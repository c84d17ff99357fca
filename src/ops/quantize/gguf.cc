// DequantizePacked, which decodes the block formats of GGUF files.

#include <array>
#include <cmath>
#include <cstring>

#include "base/narrow_float.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// The bytes of one block, and the kinds of field that the formats are made of. Offsets count bytes.
struct Block {
  const uint8_t* bytes;

  float float16(int offset) const { return from_float16(bytes[offset] | bytes[offset + 1] << 8); }
  float float32(int offset) const {
    float value = 0;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
  }
  float int8(int offset) const { return static_cast<int8_t>(bytes[offset]); }

  /// Code i of an array in which each stretch of kStretch bytes is read through once for its lowest kBits
  /// bits, again for the next, and so on.
  template <int kBits, int kStretch = 1>
  int code(int offset, int i) const {
    constexpr int kPasses = 8 / kBits;
    const int pass = i / kStretch;
    return bytes[offset + pass / kPasses * kStretch + i % kStretch] >> (pass % kPasses * kBits) &
           ((1 << kBits) - 1);
  }
};

float real(int value) { return static_cast<float>(value); }

/// The levels of the non-linear 4-bit formats.
constexpr std::array<float, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};

/// A float4_e2m1, without a negative zero.
float e2m1(int code) { return byte_float_values(DType::kFloat4E2M1)[code] + 0.0F; }

int five_bit_code(Block b, int offset, int i) {
  return b.code<4, 16>(offset + 4, i) | b.code<1>(offset, i) << 4;
}

/// q4_k and q5_k give each of their eight groups a scale and a minimum of six bits.
float with_group_scale(Block b, int i, int code) {
  const int group = i / 32;
  const auto six_bits = [&](int which) {
    const int first = b.bytes[4 + 4 * which + group % 4];
    return real(group < 4 ? first & 63 : b.code<4>(8 + group, which) | first >> 6 << 4);
  };
  return b.float16(0) * six_bits(0) * real(code) - b.float16(2) * six_bits(1);
}

// Each of these gives element i of a block.

float q1_0(Block b, int i) { return b.code<1>(2, i) != 0 ? b.float16(0) : -b.float16(0); }
float q2_0(Block b, int i) { return b.float16(0) * real(b.code<2>(2, i) - 1); }
float q4_0(Block b, int i) { return b.float16(0) * real(b.code<4, 16>(2, i) - 8); }
float q4_1(Block b, int i) { return b.float16(0) * real(b.code<4, 16>(4, i)) + b.float16(2); }
float q5_0(Block b, int i) { return b.float16(0) * real(five_bit_code(b, 2, i) - 16); }
float q5_1(Block b, int i) { return b.float16(0) * real(five_bit_code(b, 4, i)) + b.float16(2); }
float q8_0(Block b, int i) { return b.float16(0) * b.int8(2 + i); }
float q8_1(Block b, int i) { return b.float16(0) * b.int8(4 + i); }

float q2_k(Block b, int i) {
  return b.float16(80) * real(b.code<4>(i / 16, 0)) * real(b.code<2, 32>(16, i)) -
         b.float16(82) * real(b.code<4>(i / 16, 1));
}

float q3_k(Block b, int i) {
  const int scale = (b.code<4, 8>(96, i / 16) | b.code<2, 4>(104, i / 16) << 4) - 32;
  return b.float16(108) * real(scale) * real((b.code<2, 32>(32, i) | b.code<1, 32>(0, i) << 2) - 4);
}

float q4_k(Block b, int i) { return with_group_scale(b, i, b.code<4, 32>(16, i)); }
float q5_k(Block b, int i) {
  return with_group_scale(b, i, b.code<4, 32>(48, i) | b.code<1, 32>(16, i) << 4);
}

float q6_k(Block b, int i) {
  return b.float16(208) * b.int8(192 + i / 16) *
         real((b.code<4, 64>(0, i) | b.code<2, 32>(128, i) << 4) - 32);
}

float q8_k(Block b, int i) { return b.float32(0) * b.int8(4 + i); }
float iq4_nl(Block b, int i) { return b.float16(0) * kIq4Levels[b.code<4, 16>(2, i)]; }

float iq4_xs(Block b, int i) {
  const int scale = (b.code<4>(4, i / 32) | b.code<2>(2, i / 32) << 4) - 32;
  return b.float16(0) * real(scale) * kIq4Levels[b.code<4, 16>(8, i)];
}

/// A byte is a fraction of 256 with up to five ternary digits. The stretches have 32, 16 and 4 bytes.
float tq1_0(Block b, int i) {
  constexpr std::array<int, 5> kPowers{1, 3, 9, 27, 81};
  const int offset = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int stretch = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int within = i - 5 * offset;
  const auto fraction = static_cast<uint8_t>(b.bytes[offset + within % stretch] * kPowers[within / stretch]);
  return b.float16(52) * real(fraction * 3 / 256 - 1);
}

float tq2_0(Block b, int i) { return b.float16(64) * real(b.code<2, 32>(0, i) - 1); }

/// The scale is a power of two, also for the pattern that is NaN in float8_e8m0.
float mxfp4(Block b, int i) { return std::ldexp(e2m1(b.code<4, 16>(1, i)), b.bytes[0] - 127); }

/// The scales are float8_e4m3 without a sign. 0x7f counts as zero, and 0xff as the number after the largest.
float nvfp4(Block b, int i) {
  const int bits = b.bytes[i / 16];
  const float scale = bits == 0x7f   ? 0
                      : bits == 0xff ? 480
                                     : byte_float_values(DType::kFloat8E4M3FN)[bits & 0x7f];
  return scale * e2m1(b.code<4, 8>(4, i));
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  float (*element)(Block, int);
};

constexpr auto kFormats = std::to_array<Format>({
    {"gguf:q1_0", 128, 18, q1_0},      {"gguf:q2_0", 64, 18, q2_0},    {"gguf:q4_0", 32, 18, q4_0},
    {"gguf:q4_1", 32, 20, q4_1},       {"gguf:q5_0", 32, 22, q5_0},    {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},       {"gguf:q8_1", 32, 36, q8_1},    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},     {"gguf:q4_k", 256, 144, q4_k},  {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},     {"gguf:q8_k", 256, 292, q8_k},  {"gguf:iq4_nl", 32, 18, iq4_nl},
    {"gguf:iq4_xs", 256, 136, iq4_xs}, {"gguf:tq1_0", 256, 54, tq1_0}, {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},     {"gguf:nvfp4", 64, 36, nvfp4},
});

/// The iq1, iq2 and iq3 formats are missing, since they need the codebooks that come with GGML.
const Format& find_format(const std::string& name) {
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (format.name == name) return format;
    names.emplace_back(format.name);
  }
  fail(ErrorCode::kNotImplemented, "the format '{}' is not supported; these are: {}", name,
       join(names, ", "));
}

class DequantizePacked final : public FloatOp {
 public:
  explicit DequantizePacked(AttributeReader& attributes)
      : format_(find_format(attributes.get<std::string>("format"))),
        shape_(attributes.get<Ints>("shape")),
        dtype_(attributes.get<DType>("output_dtype", DType::kFloat32)) {
    require(is_float(dtype_) && bit_width(dtype_) >= 16, "the output cannot be {}", dtype_);
    require(!shape_.empty() && shape_.back() % format_.elements == 0,
            "the last length of the shape {} must be a multiple of {}, the elements in a block", shape_,
            format_.elements);
  }

  void infer(ShapeContext& context) const override {
    context.set_output(0, Fact::tensor(dtype_, to_dims(shape_)));
    const Dim given = context.shape_of_rank(0, 1)[0];
    const int64_t needed = element_count(shape_) / format_.elements * format_.bytes;
    require(may_equal(given, needed), "the shape {} takes {} bytes as {}, but the input has {}", shape_,
            needed, format_.name, given);
  }

  void compute(KernelContext& context) const override {
    const auto* bytes = context.input(0).data<uint8_t>();
    Tensor& output = context.output();
    dispatch_float(output.dtype(), [&]<class T>() {
      context.pool().for_ranges(output.size() / format_.elements, 16 * int64_t{format_.elements},
                                [&](int64_t begin, int64_t end) {
                                  T* out = output.data<T>() + begin * format_.elements;
                                  for (int64_t block = begin; block < end; ++block) {
                                    for (int i = 0; i < format_.elements; ++i)
                                      *out++ = format_.element({bytes + block * format_.bytes}, i);
                                  }
                                });
    });
  }

 private:
  Format format_;
  Shape shape_;
  DType dtype_;
};

const OpRegistration kRegistration{{"DequantizePacked", make_op<DequantizePacked>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
