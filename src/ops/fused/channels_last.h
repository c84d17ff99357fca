#pragma once

#include <memory>
#include <vector>

#include "ops/core/op.h"
#include "ops/shape/transpose.h"

namespace sardonyx {

/// An image operator whose input 0 and only output have their channels on the last axis. Its other inputs and
/// its attributes mean what they did.
class ChannelsLast final : public Op {
 public:
  /// The facts of the inputs as `inner` expects them.
  class InnerInputs {
   public:
    explicit InnerInputs(const ShapeContext& outer);
    InnerInputs(const InnerInputs&) = delete;
    InnerInputs& operator=(const InnerInputs&) = delete;
    std::span<const Fact* const> facts() const { return facts_; }

   private:
    Fact image_;
    std::vector<const Fact*> facts_;
  };

  explicit ChannelsLast(std::shared_ptr<const Op> wrapped) : inner(std::move(wrapped)) {}

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return inner->multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const std::shared_ptr<const Op> inner;
};

/// The T inside a ChannelsLast, or null.
template <class T>
const T* channels_last(const Op* op) {
  const auto* wrapper = dynamic_cast<const ChannelsLast*>(op);
  return wrapper ? dynamic_cast<const T*>(wrapper->inner.get()) : nullptr;
}

}  // namespace sardonyx
