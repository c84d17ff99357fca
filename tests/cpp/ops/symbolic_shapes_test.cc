// The shape arithmetic of exported transformers must keep exact symbols, or fusions cannot prove their
// conditions.
#include <gtest/gtest.h>

#include "ops/core/builder.h"
#include "ops/shape/slice.h"

namespace sardonyx {
namespace {

class SymbolicShapes : public testing::Test {
 protected:
  Wire* input(Dims shape, DType dtype = DType::kFloat32) {
    Wire* wire = graph.add_wire();
    wire->fact = Fact::tensor(dtype, std::move(shape));
    graph.add_input(wire);
    return wire;
  }

  Wire* scalar(double value) { return builder.scalar(DType::kInt64, value); }
  Wire* scalar_length(Wire* tensor, double axis) {
    return builder.add("Gather", {builder.add("Shape", {tensor}), scalar(axis)});
  }
  Wire* length(Wire* tensor, double axis) {
    return builder.add("Unsqueeze", {scalar_length(tensor, axis), builder.ints({0})});
  }
  Wire* concat(const Wires& parts, int64_t axis = 0) {
    return builder.add("Concat", parts, {{"axis", axis}});
  }
  Wire* slice(Wire* tensor, int64_t axis, int64_t start, int64_t end, int64_t step = 1) {
    return builder.add("Slice", {tensor, builder.ints({start}), builder.ints({end}), builder.ints({axis}),
                                 builder.ints({step})});
  }
  static Dims shape(const Wire* wire) { return wire->fact.shape.value(); }

  Graph graph;
  Builder builder{graph};
  Dim batch = Dim::symbol("batch", 1);
  Dim tokens = Dim::symbol("tokens", 16);
  Dim past = Dim::symbol("past", 32);
  Wire* x = input({batch, tokens, 96});
};

TEST_F(SymbolicShapes, ReshapeResolvesMinusOne) {
  Wire* heads = builder.add("Reshape", {x, concat({length(x, 0), length(x, 1), builder.ints({-1, 8})})});
  EXPECT_EQ(shape(heads), (Dims{batch, tokens, 12, 8}));
  EXPECT_EQ(shape(builder.reshape(heads, {-1, 96})), (Dims{batch * tokens, 96}));
  EXPECT_EQ(shape(builder.add("Reshape", {x, concat({length(x, 0), builder.ints({-1, 12, 8})})})),
            shape(heads));
}

TEST_F(SymbolicShapes, ReshapeDividesByASum) {
  Wire* cache = concat({input({batch, past, 96}), x}, 1);
  Wire* target = concat({slice(builder.add("Shape", {cache}), 0, 0, -1), builder.ints({-1, 8})});
  EXPECT_EQ(shape(builder.add("Reshape", {cache, target})), (Dims{batch, past + tokens, 12, 8}));
}

TEST_F(SymbolicShapes, LengthsReachTheOperatorsThatTakeThem) {
  Wire* lengths = concat({length(x, 1), length(x, 0)});
  EXPECT_EQ(shape(builder.add("ConstantOfShape", {lengths})), (Dims{tokens, batch}));
  EXPECT_EQ(shape(builder.add("Expand", {input({1}), lengths})), (Dims{tokens, batch}));
  EXPECT_EQ(shape(builder.add("Tile", {input({2, 3}), lengths})), (Dims{tokens * 2, batch * 3}));
  EXPECT_EQ(shape(builder.add("Pad", {input({5}), lengths})), (Dims{tokens + batch + 5}));
}

TEST_F(SymbolicShapes, ElementsFollowAnyRearrangement) {
  Wire* pairs = builder.reshape(concat({builder.add("Shape", {x}), builder.ints({7})}), {-1, 2});
  Wire* moved = builder.transpose(slice(pairs, 0, -1, INT64_MIN, -1), {1, 0});
  EXPECT_EQ(moved->fact.elements, (Dims{96, batch, 7, tokens}));
  EXPECT_NE(length(x, -1)->constant(), nullptr);
}

TEST_F(SymbolicShapes, RangeCountsBetweenSymbols) {
  Wire* old = input({batch, past, 96});
  Wire* limit = scalar_length(concat({old, x}, 1), 1);
  EXPECT_EQ(shape(builder.add("Range", {scalar_length(old, 1), limit, scalar(1)})), Dims{tokens});
  EXPECT_EQ(shape(builder.add("Range", {limit, scalar(0), scalar(-1)})), Dims{past + tokens});
}

TEST_F(SymbolicShapes, SlicesToTheEndKeepTheSymbol) {
  EXPECT_EQ(shape(slice(x, 1, 0, INT64_MAX)), shape(x));
  EXPECT_EQ(shape(slice(x, 1, -1, INT64_MIN, -1)), shape(x));
  EXPECT_EQ(shape(slice(x, 1, 1, INT64_MAX)), shape(slice(x, 1, 0, -1)));
  EXPECT_EQ(slice_range(past, INT64_MAX, 1, past + tokens).count, tokens);
}

TEST_F(SymbolicShapes, SlicesClaimNothingThatAShortAxisWouldBreak) {
  EXPECT_NE(shape(slice(x, 1, 0, 4))[1], Dim(4));
  EXPECT_NE(shape(slice(x, 1, 1, INT64_MAX))[1], tokens - 1);
  EXPECT_NE(slice_range(0 - tokens, INT64_MAX, 1, past + tokens).count, tokens);
}

TEST_F(SymbolicShapes, ATableCutToALengthBroadcastsToIt) {
  Wire* positions = builder.add("Slice", {input({512, 96}), builder.ints({0}), length(x, 1)});
  EXPECT_NE(shape(positions)[0], tokens);
  EXPECT_EQ(shape(builder.add("Add", {positions, x})), shape(x));
}

TEST_F(SymbolicShapes, BoundsThatDependOnDataGiveUnrelatedLengths) {
  Wire* start = input({1}, DType::kInt64);
  const Dims cut = shape(builder.add("Slice", {x, start, builder.ints({INT64_MAX}), builder.ints({1})}));
  EXPECT_EQ(cut[0], batch);
  EXPECT_NE(cut[1], tokens);
}

}  // namespace
}  // namespace sardonyx
