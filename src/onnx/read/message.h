#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "base/function_ref.h"

namespace sardonyx {

/// How protobuf stores a field's value.
enum class Encoding { kVarint, kFixed64, kBytes, kFixed32 };

/// Steps through the fields of an encoded protobuf message. What is malformed, or is not stored as the
/// accessor expects, throws kInvalidProtobuf. Every view points into the message.
class Message {
 public:
  explicit Message(std::string_view encoded) : rest_(encoded) {}

  /// Moves to the next field; false after the last.
  bool next();

  uint32_t field() const { return field_; }
  /// The whole field, as it could be written out again.
  std::string_view encoded() const { return encoded_; }
  bool is_bytes() const { return encoding_ == Encoding::kBytes; }

  int64_t integer() const;
  /// A string, or a nested message.
  std::string_view bytes() const;

  /// How many numbers this piece of a repeated field holds, whether packed or not.
  size_t count_numbers(Encoding encoding) const;
  /// Visits the bits of each.
  void for_each_number(Encoding encoding, FunctionRef<void(uint64_t)> visit) const;

 private:
  void expect(Encoding encoding) const;

  std::string_view rest_;
  std::string_view encoded_;
  uint32_t field_ = 0;
  Encoding encoding_ = Encoding::kVarint;
  uint64_t bits_ = 0;
  std::string_view bytes_;
};

inline std::string_view as_chars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The key and value of a StringStringEntryProto.
std::pair<std::string_view, std::string_view> read_entry(std::string_view encoded);

}  // namespace sardonyx
