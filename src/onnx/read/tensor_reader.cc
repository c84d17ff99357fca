#include "onnx/read/tensor_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/convert.h"
#include "base/copy.h"
#include "base/dtype.h"
#include "onnx/fields.h"
#include "onnx/packing.h"
#include "onnx/read/message.h"

namespace sardonyx {
namespace {

namespace field = fields::tensor;

/// A TensorProto apart from the values in its typed fields.
struct Header {
  std::string_view name;
  int64_t data_type = 0;
  Shape shape;
  std::string_view raw_data;
  /// How many values each typed field holds, by its number.
  std::array<size_t, field::kUInt64Data + 1> value_counts{};
  bool is_segment = false;
  bool is_external = false;
  std::string_view location;
  std::string_view offset;
  std::string_view length;
  std::string extra_fields;
};

Encoding encoding_of(uint32_t typed_field) {
  if (typed_field == field::kFloatData) return Encoding::kFixed32;
  return typed_field == field::kDoubleData ? Encoding::kFixed64 : Encoding::kVarint;
}

uint32_t typed_field_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
    case DType::kComplex64: return field::kFloatData;
    case DType::kFloat64:
    case DType::kComplex128: return field::kDoubleData;
    case DType::kInt64: return field::kInt64Data;
    case DType::kUInt32:
    case DType::kUInt64: return field::kUInt64Data;
    case DType::kString: return field::kStringData;
    default: return field::kInt32Data;
  }
}

void append_lengths(const Message& message, Shape& shape) {
  message.for_each_number(Encoding::kVarint,
                          [&](uint64_t bits) { shape.push_back(static_cast<int64_t>(bits)); });
}

Header read_header(std::string_view encoded) {
  Header header;
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case field::kName: header.name = message.bytes(); break;
      case field::kDataType: header.data_type = message.integer(); break;
      case field::kDims: append_lengths(message, header.shape); break;
      case field::kRawData: header.raw_data = message.bytes(); break;
      case field::kSegment: header.is_segment = true; break;
      case field::kDataLocation: header.is_external = message.integer() == 1; break;
      case field::kStringData: ++header.value_counts[field::kStringData]; break;
      case field::kFloatData:
      case field::kInt32Data:
      case field::kInt64Data:
      case field::kDoubleData:
      case field::kUInt64Data:
        header.value_counts[message.field()] += message.count_numbers(encoding_of(message.field()));
        break;
      case field::kExternalData: {
        const auto [key, value] = read_entry(message.bytes());
        if (key == "location") header.location = value;
        if (key == "offset") header.offset = value;
        if (key == "length") header.length = value;
        break;
      }
      default: header.extra_fields += message.encoded();
    }
  }
  return header;
}

void expect_amount(const Header& header, DType dtype, size_t needed, size_t given, std::string_view unit) {
  require(given == needed, "{}{} needs {} {}, but {} are stored", dtype, header.shape, needed, unit, given);
}

/// Turns the bytes of a file, at the start of the tensor, into its elements.
Tensor from_stored_bytes(Tensor tensor) {
  if (tensor.dtype() == DType::kBool) {
    for (std::byte& byte : std::span(tensor.bytes(), tensor.byte_size()))
      byte = std::byte{byte != std::byte{0}};
  }
  unpack_in_place(tensor);
  return tensor;
}

/// Whether a file has the elements just as memory does.
bool is_stored_as_held(DType dtype) { return dtype != DType::kBool && bit_width(dtype) >= 8; }

uint64_t parse_size(std::string_view text, std::string_view key) {
  if (text.empty()) return 0;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(),
          "the {} of its external data is '{}', which is not a number of bytes", key, text);
  return value;
}

Tensor copy_offered(const Header& header, DType dtype, const Tensor& offered) {
  if (offered.device() != kHost)
    fail(ErrorCode::kInvalidArgument, "the value given for it must be on the CPU");
  if (offered.dtype() != dtype || offered.shape() != header.shape) {
    fail(ErrorCode::kInvalidArgument, "it is {}{}, but the value given for it is {}{}", dtype, header.shape,
         offered.dtype(), offered.shape());
  }
  return offered.clone();
}

Tensor read_external(const Header& header, DType dtype, Storage& storage) {
  if (const Tensor* offered = storage.offered_tensor(header.name)) {
    Tensor copy = copy_offered(header, dtype, *offered);
    storage.note_external(copy);
    return copy;
  }
  const size_t size = packed_size(dtype, element_count(header.shape));
  const uint64_t offset = parse_size(header.offset, "offset");
  if (const uint64_t length = parse_size(header.length, "length"))
    expect_amount(header, dtype, size, length, "bytes");
  const auto check_within = [&](std::string_view path, uint64_t file_size) {
    require(offset <= file_size && size <= file_size - offset,
            "its data is the {} bytes at offset {} of '{}', but that file has only {} bytes", size, offset,
            path, file_size);
  };
  Tensor tensor;
  if (const auto content = storage.offered_file(header.location)) {
    check_within(header.location, content->size());
    tensor = Tensor(dtype, header.shape);
    std::ranges::copy(content->subspan(offset, size), tensor.bytes());
  } else {
    const File& file = storage.external_file(header.location);
    check_within(file.path(), file.size());
    if (const auto pages = is_stored_as_held(dtype) ? storage.lend(file, offset, size) : nullptr)
      return {dtype, header.shape, pages.get(), pages};
    tensor = Tensor(dtype, header.shape);
    file.read(offset, {tensor.bytes(), size});
  }
  tensor = from_stored_bytes(std::move(tensor));
  storage.note_external(tensor);
  return tensor;
}

Tensor read_raw(const Header& header, DType dtype, Storage& storage) {
  expect_amount(header, dtype, packed_size(dtype, element_count(header.shape)), header.raw_data.size(),
                "bytes");
  if (const auto pages = is_stored_as_held(dtype) ? storage.lend(header.raw_data) : nullptr)
    return {dtype, header.shape, pages.get(), pages};
  Tensor tensor(dtype, header.shape);
  storage.copy(header.raw_data, tensor.bytes());
  return from_stored_bytes(std::move(tensor));
}

Tensor read_strings(const Header& header, std::string_view encoded) {
  require(!header.is_external && header.raw_data.empty(), "strings cannot be stored as raw or external data");
  expect_amount(header, DType::kString, element_count(header.shape), header.value_counts[field::kStringData],
                "values");
  Tensor tensor(DType::kString, header.shape);
  std::string* next = tensor.data<std::string>();
  for (Message message(encoded); message.next();) {
    if (message.field() == field::kStringData) *next++ = message.bytes();
  }
  return tensor;
}

Tensor read_typed(const Header& header, DType dtype, std::string_view encoded, const Storage& storage) {
  const uint32_t typed_field = typed_field_of(dtype);
  const Encoding encoding = encoding_of(typed_field);
  const int64_t count = element_count(header.shape);
  // A value is half of a complex number, one 6-bit float, or a byte's worth of the other narrow types.
  const bool is_six_bit = bit_width(dtype) == 6;
  const size_t value_size = element_size(dtype) / (is_complex(dtype) ? 2 : 1);
  const size_t needed = is_six_bit ? count : packed_size(dtype, count) / value_size;
  expect_amount(header, dtype, needed, header.value_counts[typed_field], "values");

  Tensor tensor(dtype, header.shape);
  std::byte* next = tensor.bytes();
  for (Message message(encoded); message.next();) {
    if (message.field() != typed_field) continue;
    if (encoding != Encoding::kVarint && message.is_bytes()) {
      storage.copy(message.bytes(), next);
      next += message.bytes().size();
      continue;
    }
    message.for_each_number(encoding, [&](uint64_t bits) {
      if (dtype == DType::kBool) bits = bits != 0;
      if (is_six_bit) bits &= 0x3f;
      std::memcpy(next, &bits, value_size);
      next += value_size;
    });
  }
  return is_six_bit ? tensor : from_stored_bytes(std::move(tensor));
}

Tensor read_elements(const Header& header, std::string_view encoded, Storage& storage) {
  if (header.is_segment)
    fail(ErrorCode::kNotImplemented, "tensors that are split into segments are not supported");
  const DType dtype = dtype_from_onnx(header.data_type);
  if (dtype == DType::kString) return read_strings(header, encoded);
  if (header.is_external) return read_external(header, dtype, storage);
  return header.raw_data.empty() ? read_typed(header, dtype, encoded, storage)
                                 : read_raw(header, dtype, storage);
}

Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  // Nothing in the file bounds the dense size, so it is held to what a message could store.
  constexpr size_t kLargestDense = size_t{1} << 31;
  const int64_t size = element_count(shape);
  require(size * element_size(values.dtype()) <= kLargestDense, "as a dense {}{} it would take over 2 GiB",
          values.dtype(), shape);
  Tensor dense = zeros(values.dtype(), shape);
  if (values.size() == 0) return dense;

  const Shape bounds = indices.rank() == 1 ? Shape{size} : shape;
  const auto rank = static_cast<int64_t>(bounds.size());
  require(is_integer(indices.dtype()) &&
              (indices.shape() == Shape{values.size()} || indices.shape() == Shape{values.size(), rank}),
          "{} values in a shape of {} cannot have the indices {}{}", values.size(), shape, indices.dtype(),
          indices.shape());
  const Ints coordinates = to_ints(indices);
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::span<const int64_t> index(coordinates.data() + i * rank, rank);
    int64_t position = 0;
    for (int64_t axis = 0; axis < rank; ++axis) {
      require(index[axis] >= 0 && index[axis] < bounds[axis], "the index {} lies outside the shape {}", index,
              shape);
      position = position * bounds[axis] + index[axis];
    }
    copy_elements(values, i, dense, position, 1);
  }
  return dense;
}

[[noreturn]] void fail_in(std::string_view kind, std::string_view name, const Error& error) {
  const ErrorCode code = error.code() == ErrorCode::kRuntime ? ErrorCode::kInvalidGraph : error.code();
  if (name.empty()) fail(code, "in an unnamed {}: {}", kind, error.what());
  fail(code, "in the {} '{}': {}", kind, name, error.what());
}

}  // namespace

StoredTensor read_tensor(std::string_view encoded, Storage& storage) {
  Header header = read_header(encoded);
  try {
    return {std::string(header.name), read_elements(header, encoded, storage),
            std::move(header.extra_fields)};
  } catch (const Error& error) {
    fail_in("tensor", header.name, error);
  }
}

StoredTensor read_sparse_tensor(std::string_view encoded, Storage& storage) {
  StoredTensor values;
  Tensor indices;
  Shape shape;
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case fields::sparse_tensor::kValues: values = read_tensor(message.bytes(), storage); break;
      case fields::sparse_tensor::kIndices: indices = read_tensor(message.bytes(), storage).tensor; break;
      case fields::sparse_tensor::kDims: append_lengths(message, shape); break;
      default: break;
    }
  }
  try {
    require(values.tensor.dtype() != DType::kUndefined, "it has no values");
    values.tensor = densify(values.tensor, indices, shape);
    return values;
  } catch (const Error& error) {
    fail_in("sparse tensor", values.name, error);
  }
}

}  // namespace sardonyx
