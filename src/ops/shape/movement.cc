#include "ops/shape/movement.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>

namespace sardonyx {
namespace {

// A smaller copy is over before another thread could start on it.
constexpr int64_t kLeastSharedElements = int64_t{1} << 16;

bool is_worth_sharing(const ThreadPool& pool, int64_t elements) {
  return pool.threads() > 1 && elements >= kLeastSharedElements;
}

/// The outermost axis that gives every thread a few slices, or else the longest.
size_t axis_to_share(const Shape& box, int threads) {
  const auto ample =
      std::ranges::find_if(box, [&](int64_t length) { return length >= int64_t{4} * threads; });
  return (ample != box.end() ? ample : std::ranges::max_element(box)) - box.begin();
}

}  // namespace

RunCopier::RunCopier(const Tensor& from, Tensor& to)
    : from_(from.bytes()),
      to_(to.bytes()),
      element_size_(static_cast<int64_t>(element_size(to.dtype()))),
      holds_strings_(to.dtype() == DType::kString) {
  require(from.dtype() == to.dtype(), "expected elements of {}, but got {}", to.dtype(), from.dtype());
}

void RunCopier::clear(int64_t to_offset, int64_t count) const {
  std::byte* to = to_ + to_offset * element_size_;
  if (holds_strings_) {
    std::fill_n(reinterpret_cast<std::string*>(to), count, std::string());
  } else if (count > 0) {
    std::memset(to, 0, count * element_size_);
  }
}

void RunCopier::copy_strings(const std::byte* from, std::byte* to, int64_t count) {
  std::copy_n(reinterpret_cast<const std::string*>(from), count, reinterpret_cast<std::string*>(to));
}

void copy_box(ThreadPool& pool, Shape box, const Tensor& from, Strided source, Tensor& to, Strided target) {
  const int64_t elements = element_count(box);
  if (!is_worth_sharing(pool, elements)) {
    copy_strided(std::move(box), from, std::move(source), to, std::move(target));
    return;
  }
  std::array strides{std::move(source.strides), std::move(target.strides)};
  merge_axes(box, strides);
  const size_t axis = axis_to_share(box, pool.threads());
  pool.for_ranges(box[axis], elements / box[axis] / 4, [&](int64_t begin, int64_t end) {
    Shape part = box;
    part[axis] = end - begin;
    copy_strided(std::move(part), from, {source.offset + begin * strides[0][axis], strides[0]}, to,
                 {target.offset + begin * strides[1][axis], strides[1]});
  });
}

void copy_rows(ThreadPool& pool, int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to,
               Rows target) {
  if (is_worth_sharing(pool, count * length)) {
    copy_box(pool, {count, length}, from, {source.offset, {source.stride, 1}}, to,
             {target.offset, {target.stride, 1}});
    return;
  }
  const RunCopier copy(from, to);
  for (int64_t row = 0; row < count && length > 0; ++row)
    copy(source.offset + row * source.stride, target.offset + row * target.stride, length);
}

Dims shape_argument(const ShapeContext& context, size_t index) {
  require(context.rank(index) <= 1, "input {} must be a vector of lengths, but its shape is {}", index,
          context.shape(index));
  return context.lengths(index);
}

void follow_elements(const Op& op, ShapeContext& context, const Dims& largest, size_t data_inputs) {
  bool is_symbolic = false;
  for (size_t i = 0; i < data_inputs; ++i) is_symbolic |= context.input(i).elements.has_value();
  if (!is_symbolic || product(largest).value() > Fact::kMaxElements) return;

  // The operator itself shows where each element goes, by moving its position in `elements`.
  Dims elements;
  std::vector<Value> values(context.input_count());
  std::vector<const Value*> inputs(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!context.has_input(i)) continue;
    inputs[i] = &values[i];
    if (i >= data_inputs) {
      values[i] = context.constant(i);
      continue;
    }
    const std::optional<Dims> known = context.input(i).known_elements();
    if (!known) return;
    Ints positions(known->size());
    std::iota(positions.begin(), positions.end(), std::ssize(elements));
    values[i] = Tensor::of(to_shape(context.shape(i)), positions);
    elements.insert(elements.end(), known->begin(), known->end());
  }
  const std::vector<Value> outputs = evaluate(op, inputs, context.output_count());
  for (size_t i = 0; i < outputs.size(); ++i)
    context.set_elements(i, permuted(elements, outputs[i].tensor().values<int64_t>()));
}

}  // namespace sardonyx
