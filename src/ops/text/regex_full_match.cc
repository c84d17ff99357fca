#include "ops/core/registry.h"
#include "ops/text/regex.h"

namespace sardonyx {
namespace {

class RegexFullMatch final : public Op {
 public:
  explicit RegexFullMatch(AttributeReader& attributes) : regex_(attributes.get<std::string>("pattern")) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kBool);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const auto* texts = context.input(0).data<std::string>();
    bool* out = context.output().data<bool>();
    context.pool().for_ranges(context.output().size(), 500, [&](int64_t begin, int64_t end) {
      const Regex::Matcher matcher(regex_);
      for (int64_t i = begin; i < end; ++i) out[i] = matcher.matches_whole(texts[i]);
    });
  }

 private:
  Regex regex_;
};

const OpRegistration kRegistration{{"RegexFullMatch", make_op<RegexFullMatch>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
