#include "base/digest.h"

#include <gtest/gtest.h>

#include <set>
#include <string>

namespace sardonyx {
namespace {

Digest::Sum sum_of(std::initializer_list<std::string_view> parts, std::string_view secret = "secret",
                   ThreadPool& pool = ThreadPool::serial()) {
  Digest digest(secret, pool);
  for (const std::string_view part : parts) digest.add(part);
  return digest.sum();
}

TEST(Digest, TellsEveryChangeOfOneBit) {
  std::string message(2 * Digest::kPiece + 5000, '\0');
  std::set sums{sum_of({message})};
  for (size_t back = 0; back < message.size(); back += back < 16 ? 1 : 4099) {
    char& byte = message[message.size() - 1 - back];
    byte = static_cast<char>(1 << back % 8);
    EXPECT_TRUE(sums.insert(sum_of({message})).second) << back;
    byte = 0;
  }
}

TEST(Digest, TellsOrderLengthsAndSecrets) {
  const std::string a(Digest::kPiece, 'a');
  const std::string b(Digest::kPiece, 'b');
  const std::set sums{sum_of({}),
                      sum_of({""}),
                      sum_of({"ab"}),
                      sum_of({std::string_view("ab\0", 3)}),
                      sum_of({"a", "b"}),
                      sum_of({"ab", ""}),
                      sum_of({"ab"}, "other"),
                      sum_of({a + b}),
                      sum_of({b + a}),
                      sum_of({a.substr(0, 4096) + b.substr(0, 4096)}),
                      sum_of({b.substr(0, 4096) + a.substr(0, 4096)})};
  EXPECT_EQ(sums.size(), 11);
}

TEST(Digest, DoesNotDependOnThreadsOrAlignment) {
  ThreadPool pool(3);
  const std::string message(9 * Digest::kPiece, 'x');
  const std::string_view all = message;
  EXPECT_EQ(sum_of({all.substr(1)}, "secret", pool), sum_of({all.substr(0, all.size() - 1)}));
}

}  // namespace
}  // namespace sardonyx
