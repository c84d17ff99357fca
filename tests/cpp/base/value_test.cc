#include "sardonyx/value.h"

#include <gtest/gtest.h>

#include <random>

#include "base/convert.h"
#include "base/copy.h"

namespace sardonyx {
namespace {

Ints numbers_in(const Value& sequence) {
  Ints numbers;
  for (const Value& item : sequence.items()) numbers.push_back(to_int(item.tensor()));
  return numbers;
}

TEST(Sequence, AppendingLeavesEveryEarlierSequenceAsItWas) {
  std::mt19937 generator(1);
  std::vector<Value> sequences{Value::sequence({})};
  std::vector<Ints> expected(1);
  for (int64_t number = 0; number < 300; ++number) {
    const size_t source = generator() % 4 == 0 ? generator() % sequences.size() : sequences.size() - 1;
    sequences.push_back(sequences[source].appended(Tensor::of<int64_t>({}, {number})));
    expected.push_back(expected[source]);
    expected.back().push_back(number);
  }
  for (size_t i = 0; i < sequences.size(); ++i) EXPECT_EQ(numbers_in(sequences[i]), expected[i]);
}

TEST(Sequence, AppendingSeldomCopiesTheItems) {
  Value sequence = Value::sequence({});
  int copies = 0;
  for (int64_t number = 0; number < 4000; ++number) {
    const Value longer = retained(sequence.appended(Tensor::of<int64_t>({}, {number})));
    copies += longer.items().data() == sequence.items().data() ? 0 : 1;
    sequence = longer;
  }
  EXPECT_LE(copies, 12);
}

TEST(Sequence, KnowsWhenAnAppendedItemIsBorrowed) {
  int64_t borrowed = 7;
  const Value owned = Value::sequence({}).appended(Tensor::of<int64_t>({}, {1}));
  const Value mixed = owned.appended(Tensor(DType::kInt64, {}, &borrowed));
  EXPECT_TRUE(owned.owns_elements());
  EXPECT_FALSE(mixed.owns_elements());
  const Value kept = retained(mixed);
  borrowed = 0;
  EXPECT_EQ(numbers_in(kept), (Ints{1, 7}));
}

}  // namespace
}  // namespace sardonyx
