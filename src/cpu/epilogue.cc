#include "cpu/epilogue.h"

#include <algorithm>
#include <array>

#include "ops/elementwise/broadcast_walk.h"
#include "ops/fused/integer_product.h"
#include "ops/fused/look_up.h"
#include "ops/quantize/linear.h"
#include "passes/core/pattern.h"
#include "passes/fuse/elementwise.h"
#include "passes/fuse/term_function.h"
#include "passes/quantized/layers.h"

namespace sardonyx::cpu {
namespace {

// The elements of one temporary. A few of them, and the operands, fit the first-level cache.
constexpr int64_t kPiece = 1024;
// Shorter rows would waste more in partly filled vectors than a Concat's copy costs.
constexpr int64_t kLeastPitchedColumns = 16;

struct Operation {
  ElementFunction function;
  /// For QuantizeLinear and DequantizeLinear, which count as copies.
  std::optional<LinearCode> code;
  bool encodes = false;
  /// For a LookUp.
  const uint8_t* table = nullptr;

  bool decodes() const { return code && !encodes; }
};

Coding coding_of(const LinearCode& code) {
  return {code.scale, code.zero, code.lowest(), code.highest(), code.dtype == DType::kInt8};
}

/// A term's function as the vector kernels know it.
std::optional<ElementFunction> vector_function(const Fused::Term& term, const Node& node) {
  const std::optional<ElementFunction> function = function_of(term, node);
  if (!function) return std::nullopt;
  // A product can apply a clamp in its registers.
  if (function->opcode == Opcode::kRelu)
    return ElementFunction{.opcode = Opcode::kClamp, .alpha = 0, .beta = kInfinity};
  if (function->opcode == Opcode::kPow) {
    const Wire* exponent = node.input(term.arguments[1]);
    if (const std::optional<ElementFunction> product = power_by_multiplying(exponent)) return product;
    // Of all operands, only an exponent may have a type of its own.
    if (exponent && exponent->fact.dtype != DType::kFloat32) return std::nullopt;
  }
  return function;
}

/// What computes a term of a fused node, if anything does.
std::optional<Operation> operation_of(const Fused::Term& term, const Node& node, const Kernels& kernels) {
  if (const std::optional<ElementFunction> function = vector_function(term, node)) {
    if (!kernels.has_elementwise(function->opcode)) return std::nullopt;
    return Operation{*function};
  }
  if (const auto* look_up = dynamic_cast<const LookUp*>(term.op.get()))
    return Operation{.table = look_up->table.data()};
  const bool encodes = dynamic_cast<const QuantizeLinear*>(term.op.get()) != nullptr;
  const bool decodes = dynamic_cast<const DequantizeLinear*>(term.op.get()) != nullptr;
  const bool has_zero_point = term.arguments.size() > 2 && term.arguments[2] != Fused::kOmitted;
  if (!(encodes || decodes) || !has_zero_point) return std::nullopt;
  const std::optional<LinearCode> code =
      linear_code(node.input(term.arguments[1]), node.input(term.arguments[2]));
  if (!code) return std::nullopt;
  return Operation{.code = code, .encodes = encodes};
}

/// Throws for a convolution or a product. Every other term of a fused node has an operation.
Operation operation_at(const Lowering& lowering, size_t term) {
  return operation_of(lowering.fused.terms[term], lowering.node, lowering.kernels).value();
}

/// A term that is a DequantizeLinear with one reader.
struct Decoding {
  int source;
  LinearCode code;
};

/// The decoding that gives a value, if one does.
std::optional<Decoding> decoding_of(const Lowering& lowering, int value) {
  const Fused& fused = lowering.fused;
  if (value <= fused.result_of(0) || reader_count(fused, value) != 1) return std::nullopt;
  const size_t term = value - fused.input_count;
  const Operation operation = operation_at(lowering, term);
  if (!operation.decodes()) return std::nullopt;
  return Decoding{fused.terms[term].arguments[0], *operation.code};
}

/// encode(clamp(decode(first term) + decode(an input))), where the clamp is optional.
struct CodedSum {
  Decoding own;
  Decoding addend;
  Coding result;
  /// The first term that remains.
  size_t next_term;
};

std::optional<CodedSum> find_coded_sum(const Lowering& lowering) {
  const Fused& fused = lowering.fused;
  // Only the first term and the two decodings come before the sum.
  constexpr size_t kSumTerm = 3;
  if (kSumTerm >= fused.terms.size() || operation_at(lowering, kSumTerm).function.opcode != Opcode::kAdd)
    return std::nullopt;
  std::optional<Decoding> own = decoding_of(lowering, fused.terms[kSumTerm].arguments[0]);
  std::optional<Decoding> addend = decoding_of(lowering, fused.terms[kSumTerm].arguments[1]);
  if (!own || !addend) return std::nullopt;
  const int product = fused.result_of(0);
  if (own->source != product) std::swap(own, addend);
  if (own->source != product || reader_count(fused, product) != 1) return std::nullopt;
  const Wire* addend_input = lowering.node.input(addend->source);
  if (!addend_input || addend_input->fact.shape != lowering.node.output()->fact.shape) return std::nullopt;

  size_t term = kSumTerm + 1;
  if (!continues_alone(fused, term)) return std::nullopt;
  const ElementFunction clamp = operation_at(lowering, term).function;
  const bool has_clamp = clamp.opcode == Opcode::kClamp && clamp.alpha <= clamp.beta;
  if (has_clamp) ++term;

  if (!continues_alone(fused, term)) return std::nullopt;
  const Operation encoding = operation_at(lowering, term);
  if (!encoding.encodes) return std::nullopt;
  Coding result = coding_of(*encoding.code);
  if (has_clamp) {
    result.lowest = encoding.code->encode(clamp.alpha);
    result.highest = encoding.code->encode(clamp.beta);
  }
  return CodedSum{.own = *own, .addend = *addend, .result = result, .next_term = term + 1};
}

}  // namespace

bool is_vector_elementwise(const Node& node, const Kernels& kernels) {
  if (node.as<LookUp>()) return true;
  if (node.as<QuantizeLinear>() || node.as<DequantizeLinear>()) return linear_code(&node).has_value();
  return node.output() && node.output()->fact.dtype == DType::kFloat32 && !node.as<Fused>() &&
         operation_of(Fused::of(node).terms.front(), node, kernels);
}

std::optional<ElementFunction> power_by_multiplying(const Wire* exponent) {
  const std::optional<double> value = scalar_value(exponent);
  if (value == 2.0) return ElementFunction{Opcode::kSquare};
  if (value == 3.0) return ElementFunction{Opcode::kCube};
  return std::nullopt;
}

Epilogue::Epilogue(const Lowering& lowering, std::optional<MainOp> main_op)
    : kernels_(&lowering.kernels), has_main_op_(main_op) {
  const Fused& fused = lowering.fused;
  std::vector<Place> places(fused.result_of(fused.terms.size()));
  for (size_t i = 0; i < fused.outputs.size(); ++i) places[fused.outputs[i]] = {Place::Kind::kOutput, i};
  size_t first = 0;
  if (main_op) {
    const IntegerProduct* product = as_integer_product(lowering.op());
    first = product && product->codes ? absorb_coded_sum(lowering) : absorb_terms(lowering, *main_op);
    // Only the last instruction writes output 0, so until then its memory is free.
    Place& source = places[fused.result_of(first - 1)];
    if (source.kind == Place::Kind::kNone)
      source = {Place::Kind::kOutput, fused.has_workspace ? fused.outputs.size() : 0};
    main_output_ = source.index;
  }
  const auto place_of = [&](int value) {
    if (places[value].kind == Place::Kind::kNone) {
      places[value] = {Place::Kind::kOperand, operands_.size()};
      operands_.push_back(value);
    }
    return places[value];
  };
  // Until which term each temporary is needed.
  std::array<size_t, kMostTerms> busy_until{};
  for (size_t index = first; index < fused.terms.size(); ++index) {
    const Fused::Term& term = fused.terms[index];
    const Operation operation = operation_at(lowering, index);
    Place& result = places[fused.result_of(index)];
    if (result.kind == Place::Kind::kNone) {
      // Codes and their values differ in size, so they cannot take each other's place.
      const size_t since = operation.code && index > 0 ? index - 1 : index;
      auto* free = std::ranges::find_if(busy_until, [&](size_t last) { return last <= since; });
      for (size_t later = index + 1; later < fused.terms.size(); ++later) {
        if (std::ranges::count(fused.terms[later].arguments, fused.result_of(index)) != 0) *free = later;
      }
      result = {Place::Kind::kTemporary, static_cast<size_t>(free - busy_until.begin())};
    }
    Instruction instruction{.function = operation.function,
                            .a = place_of(term.arguments[0]),
                            .result = result,
                            .table = operation.table};
    if (operand_count(operation.function.opcode) == 2) instruction.b = place_of(term.arguments[1]);
    if (operation.code) instruction.coding = coding_of(*operation.code);
    instruction.a.holds_codes = operation.decodes() || operation.table;
    instruction.result.holds_codes = operation.encodes || operation.table;
    instructions_.push_back(instruction);
  }
}

size_t Epilogue::absorb_terms(const Lowering& lowering, const MainOp& main_op) {
  const Fused& fused = lowering.fused;
  const LeadingSums sums = find_leading_sums(lowering.node, fused, main_op.bias_input, main_op.takes_addend);
  bias_input_ = sums.bias_input;
  addend_input_ = sums.addend_input;
  if (!continues_alone(fused, sums.next_term)) return sums.next_term;
  const ElementFunction function = operation_at(lowering, sums.next_term).function;
  if (function.opcode != Opcode::kClamp) return sums.next_term;
  lowest_ = function.alpha;
  highest_ = function.beta;
  return sums.next_term + 1;
}

size_t Epilogue::absorb_coded_sum(const Lowering& lowering) {
  const std::optional<CodedSum> sum = find_coded_sum(lowering);
  if (!sum || sum->own.code.zero != as_integer_product(lowering.op())->codes->zero) return 1;
  addend_input_ = sum->addend.source;
  coded_sum_ = {.own_scale = sum->own.code.scale,
                .addend_coding = coding_of(sum->addend.code),
                .sum_coding = sum->result};
  return sum->next_term;
}

Epilogue::Bound Epilogue::bind(const StepShapes& shapes) const {
  Shape shape = shapes.output();
  require(!addend_input_ || shapes.input(*addend_input_) == shape,
          "a fused residual differs in shape from the result");
  Bound bound;
  bound.epilogue_ = this;
  if (shapes.offered_pitch != 0 && shape.back() >= kLeastPitchedColumns)
    bound.offered_pitch_ = shapes.offered_pitch;
  for (const size_t input : operands_) {
    bound.strides_.push_back(broadcast_strides(shapes.input(input), shape));
    if (!has_main_op_ && element_count(shapes.input(input)) == element_count(shape))
      bound.overwritable_inputs_.push_back(input);
  }
  if (addend_input_ && main_output_ == 0 && std::ranges::count(operands_, *addend_input_) == 0) {
    bound.overwritable_inputs_.push_back(*addend_input_);
  }

  if ((!has_main_op_ && bound.offered_pitch_ == 0) || shape.empty()) merge_axes(shape, bound.strides_);
  bound.columns_ = shape.back();
  shape.pop_back();
  Ints column_strides;
  for (Ints& strides : bound.strides_) {
    column_strides.push_back(strides.back());
    strides.pop_back();
  }
  merge_axes(shape, bound.strides_);
  for (size_t i = 0; i < column_strides.size(); ++i) bound.strides_[i].push_back(column_strides[i]);
  bound.row_axes_ = std::move(shape);
  return bound;
}

Destination Epilogue::Bound::destination(const KernelContext& context) const {
  Destination out = destination_aside(context);
  out.data = reinterpret_cast<float*>(context.output(epilogue_->main_output_).bytes());
  out.pitch = pitch(epilogue_->main_output_);
  return out;
}

Destination Epilogue::Bound::destination_aside(const KernelContext& context) const {
  const Epilogue& epilogue = *epilogue_;
  return {.bias = epilogue.bias_input_ ? floats(context, *epilogue.bias_input_) : nullptr,
          .addend = epilogue.addend_input_ ? floats(context, *epilogue.addend_input_) : nullptr,
          .addend_pitch = columns_,
          .lowest = epilogue.lowest_,
          .highest = epilogue.highest_};
}

CodeDestination Epilogue::Bound::code_destination(const KernelContext& context) const {
  const Epilogue& epilogue = *epilogue_;
  CodeDestination out = epilogue.coded_sum_;
  out.data = reinterpret_cast<uint8_t*>(context.output(epilogue.main_output_).bytes());
  out.pitch = pitch(epilogue.main_output_);
  if (epilogue.addend_input_)
    out.addend = reinterpret_cast<const uint8_t*>(context.input(*epilogue.addend_input_).bytes());
  out.addend_pitch = columns_;
  return out;
}

Step Epilogue::Bound::step(std::string description, std::function<void(KernelContext&)> run,
                           int64_t scratch_floats) const {
  return {.description = std::move(description),
          .run = std::move(run),
          .scratch_bytes = scratch_floats * sizeof(float),
          .overwritable_inputs = overwritable_inputs_,
          .uses_pitch = offered_pitch_ != 0};
}

template <class Locate>
void Epilogue::execute(const Locate& locate, int64_t rows, int64_t columns) const {
  for (const Instruction& instruction : instructions_) {
    const Spot a = locate(instruction.a);
    const Spot result = locate(instruction.result);
    if (instruction.a.holds_codes || instruction.result.holds_codes) {
      // These have the shape of their result, so neither repeats an element along a row.
      const ByteKernels& bytes = *kernels_->bytes;
      const Recoding job{a.data, a.pitch, result.data, result.pitch, rows, columns, instruction.coding};
      if (instruction.table) {
        bytes.look_up(job, instruction.table);
      } else if (instruction.a.holds_codes) {
        bytes.decode(job);
      } else {
        bytes.encode(job);
      }
      continue;
    }
    kernels_->elementwise({.opcode = instruction.function.opcode,
                           .a = a.floats(),
                           .b = locate(instruction.b).floats(),
                           .out = reinterpret_cast<float*>(result.data),
                           .out_pitch = result.pitch,
                           .rows = rows,
                           .columns = columns,
                           .alpha = instruction.function.alpha,
                           .beta = instruction.function.beta});
  }
}

void Epilogue::Bound::finish_aside(const KernelContext& context, Range rows, Range columns, float* piece,
                                   int64_t piece_pitch) const {
  const Epilogue& epilogue = *epilogue_;
  if (!has_instructions()) return;
  if (epilogue.instructions_.size() > 1 || !epilogue.operands_.empty())
    return interpret(context, rows, columns, piece, piece_pitch);
  // These pieces are small, so the usual lone activation is spared the search for its places.
  epilogue.execute(
      [&](const Place& /*place*/) { return Spot{reinterpret_cast<std::byte*>(piece), piece_pitch}; },
      rows.size(), columns.size());
}

void Epilogue::Bound::interpret(const KernelContext& context, Range rows, Range columns, float* aside,
                                int64_t aside_pitch) const {
  const Epilogue& epilogue = *epilogue_;
  alignas(64) std::array<float, kMostTerms * kPiece> temporaries;
  const int64_t piece = epilogue.instructions_.size() == 1 ? INT64_MAX : kPiece;
  const int64_t width = std::min(columns.size(), piece);
  const size_t inner = row_axes_.size() - 1;

  const auto locate = [&](const Place& place, int64_t row, int64_t column) -> Spot {
    const int64_t size = place.element_size();
    switch (place.kind) {
      case Place::Kind::kNone: return {};
      case Place::Kind::kTemporary:
        return {reinterpret_cast<std::byte*>(&temporaries[place.index * kPiece]), width};
      case Place::Kind::kOutput:
        if (aside) {
          return {reinterpret_cast<std::byte*>(aside + (row - rows.begin) * aside_pitch +
                                               (column - columns.begin)),
                  aside_pitch};
        }
        return {context.output(place.index).bytes() + (row * pitch(place.index) + column) * size,
                pitch(place.index)};
      case Place::Kind::kOperand: break;
    }
    const Ints& strides = strides_[place.index];
    int64_t offset = column * strides.back();
    for (size_t axis = inner; axis > 0; --axis) {
      offset += row % row_axes_[axis] * strides[axis];
      row /= row_axes_[axis];
    }
    auto* data = const_cast<std::byte*>(context.input(epilogue.operands_[place.index]).bytes());
    return {data + (offset + row * strides[0]) * size, strides[inner], strides.back() == 0};
  };

  for (int64_t row = rows.begin, height = 0; row < rows.end; row += height) {
    height = std::min(rows.end - row, piece / width);
    // Within the innermost axis of rows, every operand has one pitch.
    if (inner > 0) height = std::min(height, row_axes_[inner] - row % row_axes_[inner]);
    for (int64_t column = columns.begin; column < columns.end; column += width) {
      epilogue.execute([&](const Place& place) { return locate(place, row, column); }, height,
                       std::min(width, columns.end - column));
    }
  }
}

Step Epilogue::plan(const StepShapes& shapes) const {
  constexpr int64_t kLongestShortRow = 63;
  constexpr int64_t kSmallestPlane = 128;
  constexpr int64_t kLongestSegment = 8 * kPiece;
  const Bound bound = bind(shapes);
  const int64_t columns = bound.columns();
  const bool wastes_lanes = columns <= kLongestShortRow && columns % kernels_->lanes != 0;
  const bool has_small_planes =
      bound.row_axes_.size() > 1 && bound.row_axes_.back() * columns < kSmallestPlane;
  if (bound.rows() > 1 && (wastes_lanes || has_small_planes) && bound.offered_pitch_ == 0 &&
      operands_.size() <= BroadcastWalk::kMostInputs)
    return plan_across_rows(bound, shapes);

  const int64_t segments = ceil_div(columns, kLongestSegment);
  return bound.step("elementwise", [bound, segments, rows = bound.rows()](KernelContext& context) {
    context.pool().for_ranges(rows * segments, bound.columns() / segments, [&](int64_t begin, int64_t end) {
      if (segments == 1) return bound.finish(context, {begin, end}, {0, bound.columns()});
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % segments * kLongestSegment;
        bound.finish(context, {task / segments, task / segments + 1},
                     {first, std::min(first + kLongestSegment, bound.columns())});
      }
    });
  });
}

/// Where broadcasting makes the rows short, each piece is one long row, and the operands are laid out for it.
Step Epilogue::plan_across_rows(const Bound& bound, const StepShapes& shapes) const {
  std::array<Shape, BroadcastWalk::kMostInputs> operand_shapes;
  std::vector<BroadcastWalk::Input> layouts;
  for (size_t i = 0; i < operands_.size(); ++i) {
    operand_shapes[i] = shapes.input(operands_[i]);
    layouts.push_back(
        {.shape = operand_shapes[i], .element_size = element_size(shapes.inputs[operands_[i]]->dtype)});
  }
  auto run = [this, walk = BroadcastWalk(layouts, shapes.output(), kPiece)](KernelContext& context) {
    std::array<const std::byte*, BroadcastWalk::kMostInputs> inputs{};
    for (size_t i = 0; i < operands_.size(); ++i) inputs[i] = context.input(operands_[i]).bytes();
    const auto run_piece = [&](std::span<const Elements::Operand> operands, int64_t first, int64_t count) {
      alignas(64) std::array<float, kMostTerms * kPiece> temporaries;
      const auto locate = [&](const Place& place) -> Spot {
        switch (place.kind) {
          case Place::Kind::kNone: return {};
          case Place::Kind::kTemporary:
            return {reinterpret_cast<std::byte*>(&temporaries[place.index * kPiece])};
          case Place::Kind::kOutput:
            return {context.output(place.index).bytes() + first * place.element_size()};
          case Place::Kind::kOperand: break;
        }
        const Elements::Operand& operand = operands[place.index];
        return {.data = static_cast<std::byte*>(const_cast<void*>(operand.data)),
                .is_splat = operand.repeats};
      };
      execute(locate, 1, count);
    };
    walk.run(std::span(inputs).first(operands_.size()), context.pool(), 1, run_piece);
  };
  return bound.step("elementwise", std::move(run));
}

namespace {

std::unique_ptr<Kernel> lower_elementwise(const Lowering& lowering) {
  if (!operation_of(lowering.fused.terms.front(), lowering.node, lowering.kernels) ||
      !(lowering.node.as<Fused>() || is_vector_elementwise(lowering.node, lowering.kernels)))
    return nullptr;
  return make_kernel([epilogue = Epilogue(lowering, std::nullopt)](const StepShapes& shapes) {
    return epilogue.plan(shapes);
  });
}

const KernelRegistration kRegistration{lower_elementwise};
const KernelRegistration kByteRegistration{is_byte, {lower_elementwise}};

}  // namespace
}  // namespace sardonyx::cpu
