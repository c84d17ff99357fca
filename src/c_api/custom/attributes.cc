#include "c_api/custom/attributes.h"

#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/values.h"

namespace sardonyx::c_api {
namespace {

/// The numbers of OrtOpAttrType.
enum AttributeType : int { kInt = 1, kInts, kFloat, kFloats, kString, kStrings, kTensor = 8 };

int attribute_type(const AttributeValue& value) {
  // In the order of the variant.
  return std::array{kInt, kFloat, kString, kTensor, kInts, kFloats, kStrings}.at(value.index());
}

template <class T>
std::vector<T> list_from(const void* data, size_t count) {
  const auto items = array_of(static_cast<const T*>(data), count, "an attribute's values");
  return {items.begin(), items.end()};
}

AttributeValue attribute_from(const void* data, size_t count, int type) {
  switch (type) {
    case kInt: return list_from<int64_t>(data, 1).front();
    case kFloat: return list_from<float>(data, 1).front();
    case kInts: return list_from<int64_t>(data, count);
    case kFloats: return list_from<float>(data, count);
    case kString: {
      const std::vector<char> characters = list_from<char>(data, count);
      return std::string(characters.begin(), characters.end());
    }
    case kStrings: {
      const auto texts = pointers_of(static_cast<const char* const*>(data), count, "strings");
      return std::vector<std::string>(texts.begin(), texts.end());
    }
    default: refuse("An attribute cannot be made with the type " + std::to_string(type) + ".");
  }
}

/// Each string of a list ends with a zero, but a single one does not.
std::string attribute_bytes(const AttributeValue& value) {
  return std::visit(
      []<class T>(const T& content) -> std::string {
        if constexpr (std::is_arithmetic_v<T>) {
          return {reinterpret_cast<const char*>(&content), sizeof(T)};
        } else if constexpr (std::is_same_v<T, Tensor>) {
          refuse("A tensor is read with OpAttr_GetTensorAttributeAsOrtValue.");
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          std::string joined;
          for (const std::string& text : content) joined += text + '\0';
          return joined;
        } else {
          return {reinterpret_cast<const char*>(content.data()), std::span(content).size_bytes()};
        }
      },
      value);
}

}  // namespace

void add_attribute_functions(Table& table) {
  table.add("CreateOpAttr", [](Text name, const void* data, int count, int type, OrtOpAttr*& out) {
    if (count < 0) refuse("An attribute cannot have " + std::to_string(count) + " values.");
    out = new OrtOpAttr{name, attribute_from(data, count, type)};
  });
  table.add_release<OrtOpAttr>("ReleaseOpAttr");
  table.add("OpAttr_GetName", [](const OrtOpAttr& given, const char*& out) { out = given.name.c_str(); });
  table.add("OpAttr_GetType", [](const OrtOpAttr& given, int& out) { out = attribute_type(given.value); });
  table.add("OpAttr_GetTensorAttributeAsOrtValue", [](const OrtOpAttr& given, OrtValue*& out) {
    const auto* tensor = std::get_if<Tensor>(&given.value);
    if (!tensor) refuse("The attribute '" + given.name + "' is not a tensor.");
    out = new OrtValue(copy_of(from_engine(*tensor).tensor(), default_allocator()));
  });
  table.add("ReadOpAttr", [](const OrtOpAttr& given, int type, void* buffer, size_t room, size_t& size) {
    size = 0;
    if (type != attribute_type(given.value)) refuse("The attribute '" + given.name + "' has another type.");
    const std::string bytes = attribute_bytes(given.value);
    size = bytes.size();
    if (room < size) refuse("The buffer needs room for " + std::to_string(size) + " bytes.");
    std::ranges::copy(bytes, array_of(static_cast<char*>(buffer), size, "bytes").begin());
  });
}

}  // namespace sardonyx::c_api
