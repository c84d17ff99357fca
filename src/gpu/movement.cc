#include "gpu/movement.h"

#include <algorithm>
#include <bit>

#include "gpu/chain.h"
#include "ops/index/gather.h"
#include "ops/shape/concat.h"
#include "ops/shape/pad.h"
#include "ops/shape/slice.h"
#include "ops/shape/transpose.h"

namespace sardonyx::gpu {
namespace {

constexpr int kWidestUnit = 16;

Strided dense(const Shape& shape) { return {0, strides_of(shape)}; }

Step copy_step(const Planning& planning, const BoxCopy& copy, size_t input = 0, size_t output = 0) {
  return {.description = "copy",
          .enqueue = [&backend = planning.target.backend, copy, input, output](const DeviceCall& call) {
            copy.enqueue(backend, call.stream, call.inputs[input], call.outputs[output]);
          }};
}

DType dtype_of(const Planning& planning) { return planning.shapes.inputs[0]->dtype; }

/// Fills output 0, seen as `box`, from input 0.
Step read_box(const Planning& planning, const Shape& box, const Strided& source) {
  const BoxCopy copy(dtype_of(planning), box, source, dense(box));
  Step step = copy_step(planning, copy);
  Shape merged = box;
  Ints strides = source.strides;
  merge_axes(merged, {&strides, 1});
  step.is_view =
      source.offset == 0 && strides == Ints{1} && merged[0] == element_count(planning.shapes.input(0));
  return step;
}

Step plan_transpose(const Planning& planning) {
  const Shape shape = planning.shapes.input(0);
  return read_box(planning, planning.shapes.output(),
                  {0, permuted(strides_of(shape), planning.node.as<Transpose>()->perm(shape.size()))});
}

Step plan_slice(const Planning& planning) {
  return read_box(planning, planning.shapes.output(), Slice::source(planning.shapes.context()));
}

Step plan_expand(const Planning& planning) {
  return read_box(planning, planning.shapes.output(),
                  {0, broadcast_strides(planning.shapes.input(0), planning.shapes.output())});
}

Step plan_tile(const Planning& planning) {
  const Shape shape = planning.shapes.input(0);
  const Ints strides = strides_of(shape);
  Shape box;
  Strided source;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    box.insert(box.end(), {planning.shapes.output()[axis] / shape[axis], shape[axis]});
    source.strides.insert(source.strides.end(), {0, strides[axis]});
  }
  return read_box(planning, box, source);
}

/// Copies between a whole and its parts, which are the node's inputs or else its outputs.
Step plan_parts(const Planning& planning, int64_t given_axis, bool joins) {
  const StepShapes& shapes = planning.shapes;
  const Shape whole = joins ? shapes.output() : shapes.input(0);
  const size_t axis = normalize_axis(given_axis, whole.size());
  Strided place = dense(whole);
  std::vector<Step> steps;
  for (size_t i = 0; i < (joins ? shapes.inputs.size() : shapes.outputs.size()); ++i) {
    const Shape part = joins ? shapes.input(i) : shapes.output(i);
    if (element_count(part) == 0) continue;
    if (joins) {
      steps.push_back(copy_step(planning, {dtype_of(planning), part, dense(part), place}, i, 0));
    } else if (planning.node.output(i)) {
      steps.push_back(copy_step(planning, {dtype_of(planning), part, place, dense(part)}, 0, i));
    }
    place.offset += part[axis] * place.strides[axis];
  }
  return in_sequence("copy", std::move(steps));
}

Step plan_pad(const Planning& planning) {
  Chain filling(planning);
  filling.add({Opcode::kCopy}, {planning.shapes.has_input(2) ? filling.input(2) : Chain::Source{}});
  filling.store(0);
  std::vector<Step> steps{filling.finish()};
  const Ints pads = planning.node.as<Pad>()->pads(planning.shapes.context());
  Shape box = planning.shapes.input(0);
  Strided source = dense(box);
  Strided target = dense(planning.shapes.output());
  for (size_t axis = 0; axis < box.size(); ++axis) {
    const int64_t cropped = std::max<int64_t>(-pads[axis], 0);
    box[axis] = std::max<int64_t>(box[axis] - cropped + std::min<int64_t>(pads[box.size() + axis], 0), 0);
    source.offset += cropped * source.strides[axis];
    target.offset += std::max<int64_t>(pads[axis], 0) * target.strides[axis];
  }
  if (element_count(box) > 0) steps.push_back(copy_step(planning, {dtype_of(planning), box, source, target}));
  return in_sequence("fill and copy", std::move(steps));
}

/// The data's axes [first, first + count) are replaced by the tuples.
Step plan_gathering(const Planning& planning, size_t first, size_t count, bool has_own_tuples) {
  const Shape data = planning.shapes.input(0);
  const Shape chosen(data.begin() + static_cast<ptrdiff_t>(first),
                     data.begin() + static_cast<ptrdiff_t>(first + count));
  const int64_t run_bytes = element_count(data, first + count, data.size()) *
                            static_cast<int64_t>(element_size(dtype_of(planning)));
  const auto unit = static_cast<int>(std::min<int64_t>(run_bytes & -run_bytes, kWidestUnit));
  const int64_t units =
      element_count(planning.shapes.output()) * static_cast<int64_t>(element_size(dtype_of(planning))) / unit;
  const int64_t tuples = units / (run_bytes / unit) / element_count(data, 0, first);
  const GatherJob job{.unit = unit,
                      .count = units,
                      .indices = planning.input_memory(1),
                      .tuples = tuples,
                      .outer_tuples = has_own_tuples ? tuples : 0,
                      .chosen = to_axes(chosen),
                      .inner = run_bytes / unit};
  Step step =
      planning.step("gather", job, thread_for_each(units), [](GatherJob& bound, const DeviceCall& call) {
        bound.from = call.inputs[0];
        bound.indices.data = call.inputs[1];
        bound.to = call.outputs[0];
        bound.fault = call.fault;
      });
  step.fault = format_text("an index is out of range for axes of the lengths {}", chosen);
  return step;
}

Step plan_gather(const Planning& planning) {
  return plan_gathering(
      planning, normalize_axis(planning.node.as<Gather>()->axis, planning.shapes.input(0).size()), 1, false);
}

Step plan_gather_nd(const Planning& planning) {
  return plan_gathering(planning, planning.node.as<GatherND>()->batch_axes, planning.shapes.input(1).back(),
                        true);
}

std::string pad_obstacle(const Node& node) {
  return node.as<Pad>()->mode == Pad::Mode::kConstant ? "" : "the GPU pads only with a constant";
}

std::string tile_obstacle(const Node& node) {
  return node.input(0)->fact.shape->size() <= kMostAxes / 2
             ? ""
             : format_text("the GPU tiles at most {} axes", kMostAxes / 2);
}

/// Nothing unless the source and the target are adjacent along different axes, whose plane fills tiles well.
std::optional<TransposeJob> as_transposition(int unit, Shape box, std::array<Ints, 2> strides) {
  constexpr int kTileBits = TransposeJob::kTileBits;
  auto& [from, to] = strides;
  const size_t across = std::ranges::find(from, 1) - from.begin();
  const size_t down = box.size() - 1;
  if (across >= down || to[down] != 1 || unit == kWidestUnit) return std::nullopt;
  const auto bits_for = [](int64_t length) {
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(length - 1)));
  };
  const int column_bits =
      std::min(bits_for(box[across]), std::max(kTileBits / 2, kTileBits - bits_for(box[down])));
  if (column_bits + bits_for(box[down]) < kTileBits - 1) return std::nullopt;
  TransposeJob job{.unit = unit,
                   .rows = box[down],
                   .columns = box[across],
                   .from_pitch = from[down],
                   .to_pitch = to[across],
                   .column_bits = column_bits,
                   // One more bank for each row.
                   .tile_pitch = (1 << column_bits) + std::max(4 / unit, 1),
                   .tiles_down = ceil_div(box[down], int64_t{1} << (kTileBits - column_bits)),
                   .tiles_across = ceil_div(box[across], int64_t{1} << column_bits)};
  box[across] = box[down] = 1;
  merge_axes(box, strides);
  job.planes = to_axes(box);
  job.from_strides = to_strides(from);
  job.to_strides = to_strides(to);
  return job;
}

const FamilyRegistration kRegistration{
    {has_main_op<Transpose>, plan_transpose},
    {has_main_op<Slice>, plan_slice, nullptr, {1, 2, 3, 4}},
    {[](const Node& node) { return node.is("Expand"); }, plan_expand, nullptr, {1}},
    {[](const Node& node) { return node.is("Tile"); }, plan_tile, tile_obstacle, {1}},
    {has_main_op<Concat>,
     [](const Planning& planning) { return plan_parts(planning, planning.node.as<Concat>()->axis, true); }},
    {has_main_op<Split>,
     [](const Planning& planning) { return plan_parts(planning, planning.node.as<Split>()->axis, false); },
     nullptr,
     {1}},
    {has_main_op<Pad>, plan_pad, pad_obstacle, {1, 3}},
    {has_main_op<Gather>, plan_gather},
    {has_main_op<GatherND>, plan_gather_nd},
};

}  // namespace

BoxCopy::BoxCopy(DType dtype, Shape box, Strided source, Strided target) {
  std::array<Ints, 2> strides{std::move(source.strides), std::move(target.strides)};
  merge_axes(box, strides);
  auto unit = static_cast<int>(element_size(dtype));
  from_offset_ = source.offset * unit;
  to_offset_ = target.offset * unit;
  const auto can_pair = [](const Ints& steps) {
    return steps.back() == 1 &&
           std::all_of(steps.begin(), steps.end() - 1, [](int64_t step) { return step % 2 == 0; });
  };
  while (unit < kWidestUnit && box.back() % 2 == 0 &&
         (from_offset_ | to_offset_) % (int64_t{2} * unit) == 0 && std::ranges::all_of(strides, can_pair)) {
    unit *= 2;
    box.back() /= 2;
    for (Ints& steps : strides)
      std::for_each(steps.begin(), steps.end() - 1, [](int64_t& step) { step /= 2; });
  }
  if (const std::optional<TransposeJob> turned = as_transposition(unit, box, strides)) {
    const int64_t planes = element_count(box) / turned->rows / turned->columns;
    const int tile_rows = 1 << (TransposeJob::kTileBits - turned->column_bits);
    job_ = *turned;
    shape_ = in_blocks(planes * turned->tiles_down.value * turned->tiles_across.value, TransposeJob::kThreads,
                       tile_rows * turned->tile_pitch * unit);
    return;
  }
  job_ = CopyJob{.unit = unit,
                 .count = element_count(box),
                 .axes = to_axes(box),
                 .from_strides = to_strides(strides[0]),
                 .to_strides = to_strides(strides[1])};
  shape_ = thread_for_each(element_count(box));
}

void BoxCopy::enqueue(Backend& backend, Stream& stream, const void* from, void* to) const {
  std::visit(
      [&](auto job) {
        job.from = static_cast<const std::byte*>(from) + from_offset_;
        job.to = static_cast<std::byte*>(to) + to_offset_;
        backend.launch(stream, job, shape_);
      },
      job_);
}

BoxCopy transposition(DType dtype, const Shape& shape, const Ints& perm) {
  const Shape box = permuted(shape, perm);
  return {dtype, box, {0, permuted(strides_of(shape), perm)}, dense(box)};
}

}  // namespace sardonyx::gpu
