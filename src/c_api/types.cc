#include "c_api/types.h"

#include <algorithm>

#include "c_api/table.h"

OrtTypeInfo::OrtTypeInfo(const sardonyx::ValueType& type) {
  using Kind = sardonyx::ValueType::Kind;
  switch (type.kind) {
    case Kind::kSequence: sequence = {type}; return;
    case Kind::kMap: map = {type}; return;
    case Kind::kOptional: optional = {type}; return;
    case Kind::kTensor: break;
  }
  tensor = {.element_type = sardonyx::c_api::element_type_of(type.dtype),
            .has_shape = type.shape.has_value()};
  if (!type.shape) return;
  for (const sardonyx::Dimension& dimension : *type.shape) {
    tensor->lengths.push_back(dimension.length.value_or(-1));
    tensor->names.push_back(dimension.name);
  }
}

namespace sardonyx::c_api {
namespace {

// Up to here the numbers are those of the file format. ONNX Runtime gained the next three in another order.
constexpr int kLastSharedNumber = static_cast<int>(DType::kFloat4E2M1);
constexpr std::array kLaterTypes{DType::kUInt2, DType::kInt2, DType::kFloat8E8M0};

template <class Part>
const Part* part_or_null(const std::optional<Part>& part) {
  return part ? &*part : nullptr;
}

OrtTypeInfo* content_of(const ValueType& type) {
  return type.content ? new OrtTypeInfo(*type.content) : new OrtTypeInfo;
}

size_t count_elements(const Shape& lengths) {
  int64_t count = 1;
  for (const int64_t length : lengths) {
    if (length < 0) return static_cast<size_t>(-1);
    if (__builtin_mul_overflow(count, length, &count)) refuse("The shape has too many elements.");
  }
  return count;
}

void add_tensor_types(Table& table) {
  using Info = OrtTensorTypeAndShapeInfo;
  table.add("CreateTensorTypeAndShapeInfo", [](Info*& out) { out = new Info; });
  table.add_release<Info>("ReleaseTensorTypeAndShapeInfo");
  table.add("SetTensorElementType", [](Info& info, int type) { info.element_type = type; });
  table.add("GetTensorElementType", [](const Info& info, int& out) { out = info.element_type; });
  table.add("SetDimensions", [](Info& info, const int64_t* given, size_t count) {
    const auto lengths = array_of(given, count, "lengths");
    // For a length that has a name, the C++ header's helper for shape rules gives -2.
    if (std::ranges::any_of(lengths, [](int64_t length) { return length < -2; }))
      refuse("A length must be at least 0, or -1 if it is not fixed.");
    info.lengths.assign(lengths.begin(), lengths.end());
    std::ranges::replace(info.lengths, -2, -1);
    info.lengths.resize(std::max(count, info.names.size()), -1);
    info.names.resize(info.lengths.size());
    info.has_shape = true;
  });
  table.add("SetSymbolicDimensions", [](Info& info, const char** given, size_t count) {
    const auto names = pointers_of(given, count, "names");
    info.names.assign(names.begin(), names.end());
    info.names.resize(std::max(count, info.lengths.size()));
    info.lengths.resize(info.names.size(), -1);
    info.has_shape = true;
  });
  table.add_plain("TensorTypeAndShape_HasShape", [](const Info& info) { return info.has_shape; });
  table.add("GetDimensionsCount", [](const Info& info, size_t& out) { out = info.lengths.size(); });
  table.add("GetDimensions", [](const Info& info, int64_t* out, size_t count) {
    const auto lengths = array_of(out, std::min(count, info.lengths.size()), "lengths");
    std::copy_n(info.lengths.begin(), lengths.size(), lengths.begin());
  });
  table.add("GetSymbolicDimensions", [](const Info& info, const char** out, size_t count) {
    const auto names = array_of(out, std::min(count, info.names.size()), "names");
    for (size_t i = 0; i < names.size(); ++i) names[i] = info.names[i].c_str();
  });
  table.add("GetTensorShapeElementCount",
            [](const Info& info, size_t& out) { out = info.has_shape ? count_elements(info.lengths) : 0; });
}

}  // namespace

int element_type_of(DType dtype) {
  if (static_cast<int>(dtype) <= kLastSharedNumber) return static_cast<int>(dtype);
  const auto* const found = std::ranges::find(kLaterTypes, dtype);
  return found == kLaterTypes.end() ? 0
                                    : kLastSharedNumber + 1 + static_cast<int>(found - kLaterTypes.begin());
}

DType dtype_of(int element_type) {
  if (element_type < 1 || element_type > kLastSharedNumber + std::ssize(kLaterTypes))
    throw Error(ErrorCode::kNotImplemented, "There is no element type " + std::to_string(element_type) + ".");
  if (element_type <= kLastSharedNumber) return static_cast<DType>(element_type);
  return kLaterTypes.at(element_type - kLastSharedNumber - 1);
}

OrtTensorTypeAndShapeInfo info_of(const Tensor& tensor) {
  return {.element_type = element_type_of(tensor.dtype()),
          .has_shape = true,
          .lengths = tensor.shape(),
          .names = std::vector<std::string>(tensor.rank())};
}

void add_type_functions(Table& table) {
  add_tensor_types(table);
  table.add_release<OrtTypeInfo>("ReleaseTypeInfo");
  table.add("GetOnnxTypeFromTypeInfo", [](const OrtTypeInfo& info, int& out) {
    out = kUnknownKind;
    if (info.tensor) out = kTensorKind;
    if (info.sequence) out = kSequenceKind;
    if (info.map) out = kMapKind;
    if (info.optional) out = kOptionalKind;
  });
  table.add("GetDenotationFromTypeInfo", [](const OrtTypeInfo& /*info*/, const char*& out, size_t& length) {
    out = "";
    length = 0;
  });
  table.add("CastTypeInfoToTensorInfo", [](const OrtTypeInfo& info, const OrtTensorTypeAndShapeInfo*& out) {
    out = part_or_null(info.tensor);
  });
  table.add("CastTypeInfoToSequenceTypeInfo", [](const OrtTypeInfo& info, const OrtSequenceTypeInfo*& out) {
    out = part_or_null(info.sequence);
  });
  table.add("CastTypeInfoToMapTypeInfo",
            [](const OrtTypeInfo& info, const OrtMapTypeInfo*& out) { out = part_or_null(info.map); });
  table.add("CastTypeInfoToOptionalTypeInfo", [](const OrtTypeInfo& info, const OrtOptionalTypeInfo*& out) {
    out = part_or_null(info.optional);
  });
  table.add("GetSequenceElementType",
            [](const OrtSequenceTypeInfo& info, OrtTypeInfo*& out) { out = content_of(info.type); });
  table.add("GetMapKeyType",
            [](const OrtMapTypeInfo& info, int& out) { out = element_type_of(info.type.dtype); });
  table.add("GetMapValueType",
            [](const OrtMapTypeInfo& info, OrtTypeInfo*& out) { out = content_of(info.type); });
  table.add("GetOptionalContainedTypeInfo",
            [](const OrtOptionalTypeInfo& info, OrtTypeInfo*& out) { out = content_of(info.type); });
  table.add("GetValueInfoName", [](const OrtValueInfo& info, const char*& out) { out = info.name.c_str(); });
  table.add("GetValueInfoTypeInfo",
            [](const OrtValueInfo& info, const OrtTypeInfo*& out) { out = &info.type; });
  table.add_release<OrtValueInfo>("ReleaseValueInfo");
  // These two are only ever parts of an OrtTypeInfo, which frees them.
  table.add_inert({"ReleaseMapTypeInfo", "ReleaseSequenceTypeInfo"});
}

}  // namespace sardonyx::c_api
