#include "base/dtype.h"

#include <array>

namespace sardonyx {
namespace {

enum class Family { kOther, kFloat, kSigned, kUnsigned, kComplex };

struct Traits {
  std::string_view numpy_name;
  std::string_view onnx_name;
  int bits;
  Family family;
};

constexpr std::array<Traits, kDTypeCount> kTraits{{
    {"undefined", "undefined", 0, Family::kOther},
    {"float32", "float", 32, Family::kFloat},
    {"uint8", "uint8", 8, Family::kUnsigned},
    {"int8", "int8", 8, Family::kSigned},
    {"uint16", "uint16", 16, Family::kUnsigned},
    {"int16", "int16", 16, Family::kSigned},
    {"int32", "int32", 32, Family::kSigned},
    {"int64", "int64", 64, Family::kSigned},
    {"str", "string", 0, Family::kOther},
    {"bool", "bool", 8, Family::kOther},
    {"float16", "float16", 16, Family::kFloat},
    {"float64", "double", 64, Family::kFloat},
    {"uint32", "uint32", 32, Family::kUnsigned},
    {"uint64", "uint64", 64, Family::kUnsigned},
    {"complex64", "complex64", 64, Family::kComplex},
    {"complex128", "complex128", 128, Family::kComplex},
    {"bfloat16", "bfloat16", 16, Family::kFloat},
    {"float8_e4m3fn", "float8e4m3fn", 8, Family::kFloat},
    {"float8_e4m3fnuz", "float8e4m3fnuz", 8, Family::kFloat},
    {"float8_e5m2", "float8e5m2", 8, Family::kFloat},
    {"float8_e5m2fnuz", "float8e5m2fnuz", 8, Family::kFloat},
    {"uint4", "uint4", 4, Family::kUnsigned},
    {"int4", "int4", 4, Family::kSigned},
    {"float4_e2m1fn", "float4e2m1", 4, Family::kFloat},
    {"float8_e8m0fnu", "float8e8m0", 8, Family::kFloat},
    {"uint2", "uint2", 2, Family::kUnsigned},
    {"int2", "int2", 2, Family::kSigned},
    {"float6_e2m3fn", "float6e2m3", 6, Family::kFloat},
    {"float6_e3m2fn", "float6e3m2", 6, Family::kFloat},
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

size_t element_size(DType dtype) {
  return dtype == DType::kString ? sizeof(std::string) : static_cast<size_t>(traits(dtype).bits + 7) / 8;
}

std::string to_string(DType dtype) { return std::string(traits(dtype).numpy_name); }

DType dtype_from_onnx(int64_t number) {
  if (number <= 0 || number >= kDTypeCount) {
    fail(ErrorCode::kInvalidGraph, "{} is not an ONNX element type; they run from 1 to {}", number,
         kDTypeCount - 1);
  }
  return static_cast<DType>(number);
}

std::string_view onnx_name(DType dtype) { return traits(dtype).onnx_name; }
int bit_width(DType dtype) { return traits(dtype).bits; }
bool is_float(DType dtype) { return traits(dtype).family == Family::kFloat; }
bool is_signed_integer(DType dtype) { return traits(dtype).family == Family::kSigned; }
bool is_unsigned_integer(DType dtype) { return traits(dtype).family == Family::kUnsigned; }
bool is_complex(DType dtype) { return traits(dtype).family == Family::kComplex; }

}  // namespace sardonyx
