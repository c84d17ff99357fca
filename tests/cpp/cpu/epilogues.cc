#include "cpu/epilogues.h"

namespace sardonyx {
namespace {

class Chain {
 public:
  Chain(KernelCase& test, Wire* value, bool is_image) : test_(test), is_image_(is_image), values_{value} {
    for (const Dim& length : *value->fact.shape)
      shape_.push_back(length.is_known() ? length.value() : test.batch);
  }

  void add_bias() {
    Shape shape(is_image_ ? shape_.size() - 1 : 1, 1);
    shape.front() = is_image_ ? shape_[1] : shape_.back();
    if (shape_.size() > 1) append("Add", test_.weights(test_.noise(shape)));
  }

  void add_residual() { append("Add", like_result()); }

  void add_clamp() {
    const auto bound = [&](double value) {
      return test_.one_in(4) ? nullptr : test_.scalar(DType::kFloat32, value);
    };
    values_.push_back(test_.one_in(2) ? test_.add("Relu", {last()})
                                      : test_.add("Clip", {last(), bound(-0.5), bound(0.75)}));
  }

  void add_any() {
    const char* binary = test_.pick({"Add", "Sub", "Mul", "Max", "Min"});
    switch (test_.between(0, 6)) {
      case 0: return append(binary, values_[test_.between(0, std::ssize(values_) - 1)]);
      case 1: return append(binary, like_result());
      case 2: return append(binary, broadcast_operand());
      case 3: return values_.push_back(test_.add("PRelu", {last(), broadcast_operand()}));
      case 4: return add_clamp();
      default:
        values_.push_back(test_.add(test_.pick({"Abs", "Neg", "LeakyRelu", "HardSigmoid", "HardSwish", "Tanh",
                                                "Sigmoid", "Erf", "Gelu", "Elu", "Softplus", "Mish"}),
                                    {last()}));
    }
  }

  void finish() {
    test_.output(last());
    if (test_.one_in(3)) test_.output(values_[test_.between(0, std::ssize(values_) - 1)]);
  }

  /// Only a value that stays inside the graph may take over the memory of an operand.
  void hide_result() {
    test_.output(test_.add("Concat", {last(), last()}, {{"axis", int64_t{shape_.size() > 1}}}));
  }

  bool has_sample_axes() const { return shape_.size() > 1; }

 private:
  Wire* last() const { return values_.back(); }

  void append(const char* op_type, Wire* operand) {
    values_.push_back(test_.add(op_type, test_.one_in(2) ? Wires{last(), operand} : Wires{operand, last()}));
  }

  /// A feed, or a step's result whose memory is free once it has been read.
  Wire* like_result() {
    Tensor tensor = test_.noise(shape_);
    Wire* feed = is_image_ ? test_.image_input(tensor) : test_.batch_input(std::move(tensor));
    return test_.one_in(2)
               ? feed
               : test_.add("Mod", {feed, test_.scalar(DType::kFloat32, 1)}, {{"fmod", int64_t{1}}});
  }

  Wire* broadcast_operand() {
    Shape shape = shape_;
    for (int64_t& length : std::span(shape).subspan(1)) length = test_.one_in(2) ? 1 : length;
    if (test_.one_in(3)) return test_.batch_input(test_.noise(shape));
    shape.erase(shape.begin(), shape.begin() + test_.between(1, std::ssize(shape)));
    return test_.one_in(2) ? test_.input(test_.noise(shape)) : test_.weights(test_.noise(shape));
  }

  KernelCase& test_;
  bool is_image_;
  Shape shape_;
  Wires values_;
};

}  // namespace

void output_with_epilogue(KernelCase& test, Wire* value, bool is_image) {
  Chain chain(test, value, is_image);
  if (test.one_in(3)) chain.add_bias();
  if (test.one_in(2)) chain.add_residual();
  if (test.one_in(2)) chain.add_clamp();
  for (int64_t left = test.pick({0, 0, 0, 1, 2, 4, 20}); left > 0; --left) chain.add_any();
  chain.has_sample_axes() && test.one_in(2) ? chain.hide_result() : chain.finish();
}

}  // namespace sardonyx
