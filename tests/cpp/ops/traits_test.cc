#include <gtest/gtest.h>

#include "ops/core/registry.h"
#include "ops/core/signature.h"

namespace sardonyx {
namespace {

PrecisionRole role_of(std::string_view domain, std::string_view op_type, bool is_sealed = false) {
  Graph graph;
  NodeInfo info;
  info.domain = domain;
  info.op_type = op_type;
  info.is_sealed = is_sealed;
  return traits_of(*graph.add_node(std::move(info), {}, {})).role;
}

TEST(Traits, AnOperatorWithoutARoleIsRefused) {
  EXPECT_THROW(register_op({"Roleless", find_op("", "Relu"), {.ignores_layout = true}}), Error);
  EXPECT_EQ(find_op("", "Roleless"), nullptr);
}

TEST(Traits, BelongToOneDomain) {
  EXPECT_EQ(role_of("", "Attention"), PrecisionRole::kLayer);
  EXPECT_EQ(role_of(kMicrosoftDomain, "Attention"), PrecisionRole::kPrecise);
  EXPECT_EQ(role_of("unknown", "Attention"), PrecisionRole::kKept);
  EXPECT_EQ(role_of("", "Attention", /*is_sealed=*/true), PrecisionRole::kKept);
}

TEST(Traits, InternalNodesHaveThemButNoFactory) {
  EXPECT_EQ(role_of(kInternalDomain, "Regroup"), PrecisionRole::kMovement);
  EXPECT_EQ(role_of(kInternalDomain, "Clip"), PrecisionRole::kPlain);
  EXPECT_EQ(find_op(kInternalDomain, "Regroup"), nullptr);
}

TEST(Signatures, KnowTheFirstOpsetOfEachType) {
  EXPECT_FALSE(standard_takes("Conv", 21, 0, DType::kBFloat16));
  EXPECT_TRUE(standard_takes("Conv", 22, 0, DType::kBFloat16));
  EXPECT_TRUE(standard_takes("Concat", 13, 5, DType::kBFloat16));
  EXPECT_FALSE(standard_gives("ConstantOfShape", 19, DType::kBFloat16));
  EXPECT_TRUE(standard_gives("ConstantOfShape", 20, DType::kBFloat16));
}

}  // namespace
}  // namespace sardonyx
