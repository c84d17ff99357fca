// What threads share when they use one session: its plans, packed weights, spare memory and workers.
// `make test-threads` runs these under ThreadSanitizer.
#include <gtest/gtest.h>

#include <latch>
#include <random>
#include <thread>

#include "onnx/write/model_writer.h"
#include "ops/core/builder.h"
#include "sardonyx/sardonyx.h"

namespace sardonyx {
namespace {

constexpr int kCallers = 4;
constexpr int kShapes = 6;
constexpr int64_t kChannels = 16;
constexpr int64_t kColumns = 24;

Tensor random_floats(const Shape& shape) {
  std::minstd_rand generator(1);
  std::uniform_real_distribution<float> uniform(-0.5, 0.5);
  Tensor tensor(DType::kFloat32, shape);
  for (float& value : tensor.values<float>()) value = uniform(generator);
  return tensor;
}

/// A few tuned and portable kernels in a row, on images of any height.
std::string encoded_network() {
  Model model{.ir_version = 10, .opsets = {{"", 20}}};
  Graph& graph = model.graph;
  Wire* x = graph.add_wire("x");
  const Dims shape{1, kChannels, Dim::symbol("height", 8), kColumns};
  x->declared = x->fact = Fact::tensor(DType::kFloat32, shape);
  graph.add_input(x);
  Builder builder(graph, nullptr, 20);
  Wire* filters = graph.add_constant(random_floats({kChannels, kChannels, 3, 3}), "filters");
  Wire* weights = graph.add_constant(random_floats({kColumns - 2, 64}), "weights");
  Wire* features = builder.add("Relu", {builder.add("Conv", {x, filters})});
  Wire* scores = builder.add("Softmax", {builder.add("MatMul", {features, weights})});
  graph.add_output({"y", builder.add("Atan", {scores})});
  WriteContext context;
  std::string bytes;
  encode_model(model, context).for_each_piece([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

class ConcurrentRuns : public testing::Test {
 protected:
  ConcurrentRuns() {
    const Session alone = load();
    for (int64_t shape = 0; shape < kShapes; ++shape) {
      images_.push_back(random_floats({1, kChannels, 8 + 5 * shape, kColumns}));
      answers_.push_back(alone.run({{"x", images_.back()}}).at(0).tensor());
    }
  }

  Session load() const {
    SessionOptions options;
    options.threads = 3;
    return Session::from_bytes(std::as_bytes(std::span(bytes_)), options);
  }

  /// Each caller takes the shapes in another order, so that some plan while others run.
  void check_every_shape(const Session& session, int caller, const RunOptions& options = {}) const {
    for (int run = 0; run < 2 * kShapes; ++run) {
      const int shape = (caller / 2 + run) % kShapes;
      const Tensor answer = session.run({{"x", images_[shape]}}, {}, options).at(0).tensor();
      EXPECT_TRUE(std::ranges::equal(answer.values<float>(), answers_[shape].values<float>())) << shape;
    }
  }

  static void all_at_once(const std::function<void(int caller)>& body) {
    std::latch start(kCallers);
    std::vector<std::jthread> callers(kCallers);
    for (int caller = 0; caller < kCallers; ++caller) {
      callers[caller] = std::jthread([&, caller] {
        start.arrive_and_wait();
        body(caller);
      });
    }
  }

 private:
  const std::string bytes_ = encoded_network();
  std::vector<Tensor> images_;
  std::vector<Tensor> answers_;
};

TEST_F(ConcurrentRuns, OfOneSessionGiveTheAnswersOfSingleRuns) {
  const Session session = load();
  all_at_once([&](int caller) { check_every_shape(session, caller); });
}

TEST_F(ConcurrentRuns, OfSessionsThatLoadAtOnce) {
  all_at_once([&](int caller) { check_every_shape(load(), caller); });
}

TEST_F(ConcurrentRuns, KeepTheirMemoryWhileOthersReleaseIt) {
  const Session session = load();
  all_at_once([&](int caller) {
    for (int round = 0; round <= caller; ++round) {
      check_every_shape(session, caller);
      session.release_memory();
    }
  });
}

TEST_F(ConcurrentRuns, GoOnWhileOthersAreTerminated) {
  const Session session = load();
  const std::atomic<bool> terminate = true;
  RunOptions terminated;
  terminated.terminate = &terminate;
  all_at_once([&](int caller) {
    if (caller % 2 == 0) {
      EXPECT_THROW(check_every_shape(session, caller, terminated), Error);
    }
    check_every_shape(session, caller);
  });
}

}  // namespace
}  // namespace sardonyx
