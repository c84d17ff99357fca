#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

class StagedFile;

/// Builds an encoded protobuf message. It points at the elements of tensors, so a model's weights are not
/// held twice on their way to a file.
class MessageWriter {
 public:
  void integer(uint32_t field, int64_t value);
  void real(uint32_t field, float value);
  void bytes(uint32_t field, std::string_view value);
  void bytes_if_any(uint32_t field, std::string_view value) {
    if (!value.empty()) bytes(field, value);
  }
  void message(uint32_t field, const MessageWriter& inner);

  /// Whole fields that are encoded already.
  void append(std::string_view fields) { tail_ += fields; }
  /// The bytes of a numeric tensor, with nothing around them.
  void append(const Tensor& elements);

  uint64_t size() const { return pieces_size_ + tail_.size(); }
  /// Whether protobuf's readers accept a message of this size.
  bool fits_one_file() const { return size() < (uint64_t{1} << 31) - 16; }
  void for_each_piece(FunctionRef<void(std::string_view)> visit) const;
  std::string joined() const;
  void write_to(StagedFile& file) const;

 private:
  struct Piece {
    std::string before;
    Tensor elements;
  };

  void begin_bytes(uint32_t field, uint64_t size);

  std::vector<Piece> pieces_;
  uint64_t pieces_size_ = 0;
  std::string tail_;
};

}  // namespace sardonyx
