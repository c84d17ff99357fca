#include "onnx/read/message.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "onnx/fields.h"

namespace sardonyx {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied from files as they are");

[[noreturn]] void fail_malformed(std::string_view problem) {
  fail(ErrorCode::kInvalidProtobuf, "{}", problem);
}

size_t fixed_size(Encoding encoding) { return encoding == Encoding::kFixed32 ? 4 : 8; }

}  // namespace

bool Message::next() try {
  if (rest_.empty()) return false;
  protozero::pbf_reader reader(rest_.data(), rest_.size());
  reader.next();
  field_ = reader.tag();
  switch (reader.wire_type()) {
    case protozero::pbf_wire_type::varint:
      encoding_ = Encoding::kVarint;
      bits_ = reader.get_uint64();
      break;
    case protozero::pbf_wire_type::fixed64:
      encoding_ = Encoding::kFixed64;
      bits_ = reader.get_fixed64();
      break;
    case protozero::pbf_wire_type::fixed32:
      encoding_ = Encoding::kFixed32;
      bits_ = reader.get_fixed32();
      break;
    default:
      const protozero::data_view view = reader.get_view();
      encoding_ = Encoding::kBytes;
      bytes_ = {view.data(), view.size()};
  }
  encoded_ = rest_.substr(0, rest_.size() - reader.length());
  rest_.remove_prefix(encoded_.size());
  return true;
} catch (const protozero::end_of_buffer_exception&) {
  fail_malformed("the data ends in the middle of a field");
} catch (const protozero::exception&) {
  fail_malformed("the data is not in the protobuf format");
}

void Message::expect(Encoding encoding) const {
  if (encoding != encoding_) fail_malformed(format_text("field {} holds the wrong kind of data", field_));
}

int64_t Message::integer() const {
  expect(Encoding::kVarint);
  return static_cast<int64_t>(bits_);
}

std::string_view Message::bytes() const {
  expect(Encoding::kBytes);
  return bytes_;
}

size_t Message::count_numbers(Encoding encoding) const {
  if (!is_bytes()) {
    expect(encoding);
    return 1;
  }
  if (encoding == Encoding::kVarint) {
    return std::ranges::count_if(bytes_, [](char byte) { return (byte & 0x80) == 0; });
  }
  if (bytes_.size() % fixed_size(encoding) != 0)
    fail_malformed("a list of numbers ends in the middle of one");
  return bytes_.size() / fixed_size(encoding);
}

void Message::for_each_number(Encoding encoding, FunctionRef<void(uint64_t)> visit) const try {
  if (!is_bytes()) {
    expect(encoding);
    visit(bits_);
  } else if (encoding == Encoding::kVarint) {
    const char* const end = bytes_.data() + bytes_.size();
    for (const char* next = bytes_.data(); next != end;) visit(protozero::decode_varint(&next, end));
  } else {
    const size_t size = fixed_size(encoding);
    for (size_t i = 0, count = count_numbers(encoding); i < count; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, bytes_.data() + i * size, size);
      visit(bits);
    }
  }
} catch (const protozero::exception&) {
  fail_malformed("a list holds a malformed number");
}

std::pair<std::string_view, std::string_view> read_entry(std::string_view encoded) {
  std::pair<std::string_view, std::string_view> entry;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::entry::kKey) entry.first = message.bytes();
    if (message.field() == fields::entry::kValue) entry.second = message.bytes();
  }
  return entry;
}

}  // namespace sardonyx
