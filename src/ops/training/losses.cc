#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

class NegativeLogLikelihoodLoss final : public FloatOp {
 public:
  explicit NegativeLogLikelihoodLoss(AttributeReader& attributes)
      : reduction_(attributes.choice<Reduction>(
            "reduction", {{"mean", Reduction::kMean}, {"sum", Reduction::kSum}, {"none", Reduction::kNone}})),
        ignored_(attributes.find<int64_t>("ignore_index")) {}

  void infer(ShapeContext& context) const override {
    if (reduction_ != Reduction::kNone) context.set_shape(0, {});
    Dims shape = context.shape(0);
    require(shape.size() >= 2, "the input must have an axis of samples and one of classes");
    const Dim classes = shape[1];
    shape.erase(shape.begin() + 1);
    if (reduction_ == Reduction::kNone) context.set_shape(0, shape);
    require(may_equal(context.shape(1), shape), "the targets must have the shape {}", shape);
    require(!context.has_input(2) || may_equal(context.shape_of_rank(2, 1)[0], classes),
            "there must be a weight for each of the {} classes", classes);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    const AxisSplit split = split_at_axis(input.shape(), 1);
    const Ints targets = to_ints(context.input(1));
    dispatch_float(input.dtype(), [&]<class T>() {
      const T* scores = input.data<T>();
      const T* weights = context.has_input(2) ? context.input(2).data<T>() : nullptr;
      T* out = context.output().data<T>();
      double total_loss = 0;
      double total_weight = 0;
      for (int64_t i = 0; i < std::ssize(targets); ++i) {
        const int64_t target = targets[i];
        double loss = 0;
        if (target != ignored_) {
          require(target >= 0 && target < split.length, "the target {} is outside [0, {})", target,
                  split.length);
          const double weight = weights ? weights[target] : 1;
          loss = -weight * scores[(i / split.inner * split.length + target) * split.inner + i % split.inner];
          total_loss += loss;
          total_weight += weight;
        }
        if (reduction_ == Reduction::kNone) out[i] = static_cast<T>(loss);
      }
      if (reduction_ == Reduction::kSum) *out = static_cast<T>(total_loss);
      if (reduction_ == Reduction::kMean) *out = static_cast<T>(total_loss / total_weight);
    });
  }

 private:
  enum class Reduction { kMean, kSum, kNone };

  Reduction reduction_;
  std::optional<int64_t> ignored_;
};

class SoftmaxCrossEntropyLoss final : public CompositeOp {
 public:
  explicit SoftmaxCrossEntropyLoss(AttributeReader& attributes) {
    attributes_.emplace_back("reduction", attributes.get<std::string>("reduction", "mean"));
    if (const auto ignored = attributes.find<int64_t>("ignore_index"))
      attributes_.emplace_back("ignore_index", *ignored);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const DType dtype = inputs.dtype(0);
    if (dtype == DType::kUndefined) throw NotKnownYet{};
    const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    Wire* logs = builder.add("LogSoftmax", {builder.cast(inputs[0], wide)}, {{"axis", int64_t{1}}});
    Wires arguments{logs, inputs[1]};
    if (inputs.optional(2)) arguments.push_back(builder.cast(inputs[2], wide));
    Wire* loss = builder.add("NegativeLogLikelihoodLoss", arguments, attributes_);
    return {builder.cast(loss, dtype), builder.cast(logs, dtype)};
  }

 private:
  Attributes attributes_;
};

const OpRegistration kRegistration{
    {"NegativeLogLikelihoodLoss", make_op<NegativeLogLikelihoodLoss>, {PrecisionRole::kKept}},
    {"SoftmaxCrossEntropyLoss", make_op<SoftmaxCrossEntropyLoss>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
