// Tensors of strings.
#include <algorithm>

#include "c_api/table.h"
#include "c_api/values.h"

namespace sardonyx::c_api {
namespace {

auto strings_of(auto& value) {
  if (value.tensor().dtype() != DType::kString)
    throw Error(ErrorCode::kFail, "The tensor does not hold strings.");
  return value.tensor().template values<std::string>();
}

auto& string_at(auto& value, size_t index) {
  const auto strings = strings_of(value);
  if (index >= strings.size())
    refuse("There is no string " + std::to_string(index) + " among " + std::to_string(strings.size()) + ".");
  return strings[index];
}

size_t total_length(std::span<const std::string> strings) {
  size_t total = 0;
  for (const std::string& each : strings) total += each.size();
  return total;
}

char* buffer_for(size_t needed, void* buffer, size_t size) {
  if (size < needed) {
    throw Error(ErrorCode::kFail, "The text needs " + std::to_string(needed) + " bytes, but the buffer has " +
                                      std::to_string(size) + ".");
  }
  return array_of(static_cast<char*>(buffer), needed, "characters").data();
}

void expect_one_each(size_t given, size_t strings, const char* what, ErrorCode code) {
  if (given == strings) return;
  throw Error(code, "The tensor has " + std::to_string(strings) + " elements, but there are " +
                        std::to_string(given) + " " + what + ".");
}

}  // namespace

void add_string_functions(Table& table) {
  table.add("FillStringTensor", [](OrtValue& value, const char* const* texts, size_t count) {
    const auto strings = strings_of(value);
    expect_one_each(count, strings.size(), "strings", ErrorCode::kInvalidArgument);
    std::ranges::copy(pointers_of(texts, count, "strings"), strings.begin());
  });
  table.add("FillStringTensorElement",
            [](OrtValue& value, Text text, size_t index) { string_at(value, index) = text; });
  table.add("GetResizedStringTensorElementBuffer",
            [](OrtValue& value, size_t index, size_t length, char*& out) {
              std::string& text = string_at(value, index);
              text.resize(length);
              out = text.data();
            });
  table.add("GetStringTensorDataLength",
            [](const OrtValue& value, size_t& out) { out = total_length(strings_of(value)); });
  table.add("GetStringTensorElementLength",
            [](const OrtValue& value, size_t index, size_t& out) { out = string_at(value, index).size(); });
  table.add("GetStringTensorElement", [](const OrtValue& value, size_t size, size_t index, void* buffer) {
    const std::string& text = string_at(value, index);
    std::ranges::copy(text, buffer_for(text.size(), buffer, size));
  });
  table.add("GetStringTensorContent",
            [](const OrtValue& value, void* buffer, size_t size, size_t* starts, size_t count) {
              const auto strings = strings_of(value);
              expect_one_each(count, strings.size(), "offsets", ErrorCode::kFail);
              const auto offsets = array_of(starts, count, "offsets");
              char* const first = buffer_for(total_length(strings), buffer, size);
              char* next = first;
              for (size_t i = 0; i < count; ++i) {
                offsets[i] = next - first;
                next = std::ranges::copy(strings[i], next).out;
              }
            });
}

}  // namespace sardonyx::c_api
