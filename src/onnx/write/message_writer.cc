#include "onnx/write/message_writer.h"

#include <protozero/pbf_writer.hpp>
#include <utility>

#include "onnx/read/message.h"
#include "sardonyx/tools/staged_file.h"

namespace sardonyx {

void MessageWriter::integer(uint32_t field, int64_t value) {
  protozero::pbf_writer(tail_).add_int64(field, value);
}

void MessageWriter::real(uint32_t field, float value) {
  protozero::pbf_writer(tail_).add_float(field, value);
}

void MessageWriter::begin_bytes(uint32_t field, uint64_t size) {
  const auto kind = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&tail_, field << 3 | kind);
  protozero::add_varint_to_buffer(&tail_, size);
}

void MessageWriter::bytes(uint32_t field, std::string_view value) {
  begin_bytes(field, value.size());
  append(value);
}

void MessageWriter::message(uint32_t field, const MessageWriter& inner) {
  begin_bytes(field, inner.size());
  for (const Piece& piece : inner.pieces_) {
    append(piece.before);
    append(piece.elements);
  }
  append(inner.tail_);
}

void MessageWriter::append(const Tensor& elements) {
  pieces_size_ += tail_.size() + elements.byte_size();
  pieces_.push_back({std::exchange(tail_, {}), elements});
}

void MessageWriter::for_each_piece(FunctionRef<void(std::string_view)> visit) const {
  for (const Piece& piece : pieces_) {
    visit(piece.before);
    visit(as_chars({piece.elements.bytes(), piece.elements.byte_size()}));
  }
  visit(tail_);
}

std::string MessageWriter::joined() const {
  std::string whole;
  whole.reserve(size());
  for_each_piece([&](std::string_view piece) { whole += piece; });
  return whole;
}

void MessageWriter::write_to(StagedFile& file) const {
  // A graph has many small pieces, and each would otherwise cost a system call.
  constexpr size_t kWorthASystemCall = size_t{1} << 16;
  std::string gathered;
  for_each_piece([&](std::string_view piece) {
    if (gathered.size() + piece.size() < kWorthASystemCall) {
      gathered += piece;
    } else {
      file.write(std::exchange(gathered, {}));
      file.write(piece);
    }
  });
  file.write(gathered);
}

}  // namespace sardonyx
