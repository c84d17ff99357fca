// A session from a file reads it again for the rare inputs that break an assumption about lengths.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/copy.h"
#include "onnx/write/model_writer.h"
#include "ops/core/builder.h"
#include "sardonyx/sardonyx.h"

namespace sardonyx {
namespace {

constexpr int64_t kWidth = 1024;

/// Reshape(x @ weights, [length of e, -1]), with weights too large to be kept as they are.
std::string encoded_model() {
  Model model{.ir_version = 10, .opsets = {{"", 20}}};
  Graph& graph = model.graph;
  const auto input = [&](const char* name, Dims shape) {
    Wire* wire = graph.add_wire(name);
    wire->declared = wire->fact = Fact::tensor(DType::kFloat32, std::move(shape));
    graph.add_input(wire);
    return wire;
  };
  Builder builder(graph, nullptr, 20);
  Wire* weights = graph.add_constant(zeros(DType::kFloat32, {kWidth, kWidth}), "weights");
  Wire* product = builder.add("MatMul", {input("x", {2, kWidth}), weights});
  Wire* count = builder.add("Shape", {input("e", {Dim::symbol("count", 4)})});
  Wire* target = builder.add("Concat", {count, builder.ints({-1})}, {{"axis", int64_t{0}}});
  graph.add_output({"y", builder.add("Reshape", {product, target})});
  WriteContext context;
  std::string bytes;
  encode_model(model, context).for_each_piece([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

int64_t rows_for(const Session& session, int64_t count) {
  const std::vector<Value> feeds{zeros(DType::kFloat32, {2, kWidth}), zeros(DType::kFloat32, {count})};
  return session.run_by_index(feeds).front().tensor().dim(0);
}

class PreparedAgain : public testing::Test {
 protected:
  PreparedAgain() { std::ofstream(path, std::ios::binary) << bytes; }
  ~PreparedAgain() override { std::filesystem::remove(path); }

  const std::string bytes = encoded_model();
  const std::string path = testing::TempDir() + "prepared_again_" + std::to_string(getpid()) + ".onnx";
};

TEST_F(PreparedAgain, FromItsFileOrItsBytes) {
  for (const Session& session :
       {Session::from_file(path), Session::from_bytes(std::as_bytes(std::span(bytes)))}) {
    EXPECT_EQ(rows_for(session, 4), 4);
    EXPECT_EQ(rows_for(session, 0), 2);
  }
}

TEST_F(PreparedAgain, AfterItsFileIsDeleted) {
  const Session session = Session::from_file(path);
  std::filesystem::remove(path);
  EXPECT_EQ(rows_for(session, 0), 2);
}

TEST_F(PreparedAgain, NeverFromOtherBytes) {
  const Session session = Session::from_file(path);
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(kWidth * kWidth).put('x');
  EXPECT_THROW(rows_for(session, 0), Error);
  EXPECT_EQ(rows_for(session, 4), 4);
}

}  // namespace
}  // namespace sardonyx
