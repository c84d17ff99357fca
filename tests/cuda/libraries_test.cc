// The real cuDNN and cuBLASLt, as far as they go without a GPU.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>

#include "cuda/convolution_graph.h"
#include "cuda/convolution_plans.h"
#include "cuda/product.h"
#include "sardonyx/error.h"

namespace {

std::optional<cublasStatus_t> forced_answer;

}  // namespace

/// Stands before the real one.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  if (forced_answer) return *forced_answer;
  auto* real = reinterpret_cast<decltype(&cublasLtMatmulAlgoGetHeuristic)>(dlsym(RTLD_NEXT, __func__));
  return real(handle, operation, a, b, c, d, preference, wanted, results, found);
}

namespace sardonyx::cuda {
namespace {

using gpu::ConvProblem;
using gpu::Finish;
using gpu::Type;
using enum Finish::Activation;

constexpr Type kFloats[] = {Type::kFloat32, Type::kFloat16, Type::kBFloat16};
constexpr size_t kAnyWorkspace = SIZE_MAX;

/// In the form in which cuDNN saves a GPU's properties, to plan for it elsewhere.
Descriptor describe_gpu(int capability) {
  const std::map<int, int> shared_kibibytes{{75, 64}, {80, 163}, {86, 99}, {90, 227}, {100, 227}, {120, 99}};
  const std::string json = R"({"cudnnVersion": )" + std::to_string(cudnnGetVersion()) + R"(, "deviceVer": )" +
                           std::to_string(capability * 10) + R"(, "driverVer": 13000, "cudaDeviceId": 0,
      "totalGlobalMem": 80000000000, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
      "regsPerBlock": 65536, "multiProcessorCount": 108, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
      "maxSharedMemoryPerBlockOptin": )" +
                           std::to_string(shared_kibibytes.at(capability) << 10) + R"(,
      "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
      "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "pciDeviceId": 0, "isTccDriver": 0,
      "supportCoopLaunch": 1, "smClockRateKHz": 1410000, "memClockRateKHz": 1593000, "l2CacheSize": 41943040,
      "deviceName": "Imagined"})";
  return Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
      .set_all<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json)
      .finalize();
}

struct Layer {
  const char* name;
  int64_t channels, filters, groups, size, kernel, stride, pad_begin, pad_end;
  int64_t dilation = 1;
  int rank = 2;

  ConvProblem problem(Type type, Finish finish = {}) const {
    const auto all = [](int64_t value) { return std::array{value, value, value}; };
    const int64_t output = (size + pad_begin + pad_end - (kernel - 1) * dilation - 1) / stride + 1;
    return {type,          false,          false,        2,           channels,    filters,
            groups,        rank,           all(size),    all(output), all(kernel), all(stride),
            all(dilation), all(pad_begin), all(pad_end), finish};
  }
};

constexpr Layer kPlain{"plain", 64, 64, 1, 56, 3, 1, 1, 1};
constexpr Layer kStem{"stem", 3, 64, 1, 224, 7, 2, 3, 3};
constexpr Layer kUneven{"uneven padding", 32, 32, 1, 56, 3, 2, 0, 1};
constexpr Layer kLayers[] = {kPlain,
                             kStem,
                             {"pointwise", 256, 1024, 1, 14, 1, 1, 0, 0},
                             {"depthwise", 96, 96, 96, 56, 7, 1, 3, 3},
                             {"grouped", 128, 128, 32, 28, 3, 1, 1, 1},
                             {"one pixel", 96, 4, 1, 1, 1, 1, 0, 0},
                             {"patches", 3, 768, 1, 224, 16, 16, 0, 0},
                             kUneven,
                             {"dilated", 5, 7, 1, 20, 3, 1, 2, 2, 2},
                             {"volume", 8, 8, 1, 8, 3, 1, 1, 1, 1, 3}};

Descriptor engine_of(const ConvolutionPlan& plan) {
  return plan.descriptor
      .get_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 1)
      .at(0)
      .get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
      .at(0);
}

int64_t engine_number(const ConvolutionPlan& plan) {
  return engine_of(plan).get_all<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1).at(0);
}

bool has_note(const ConvolutionPlan& plan, cudnnBackendNumericalNote_t note) {
  const auto notes = engine_of(plan).get_all<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                          CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, note) > 0;
}

bool uses_tensor_cores(const ConvolutionPlan& plan) {
  return has_note(plan, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

class Planning : public testing::TestWithParam<int> {
 protected:
  /// Turing has no bfloat16.
  std::span<const Type> floats() const { return std::span(kFloats).first(GetParam() == 75 ? 2 : 3); }

  std::vector<ConvolutionPlan> plans(const ConvProblem& problem, size_t wanted = 1,
                                     size_t most_workspace = kAnyWorkspace) const {
    return find_plans(describe_gpu(GetParam()), problem, {.most_workspace = most_workspace}, wanted);
  }
};
INSTANTIATE_TEST_SUITE_P(Capability, Planning, testing::Values(75, 80, 86, 90, 100, 120),
                         testing::PrintToStringParamName());

TEST_P(Planning, FindsAPlanForEachLayerWithItsFinish) {
  for (const Layer& layer : kLayers) {
    for (const Type type : floats()) {
      for (const Finish finish : {Finish{}, {true}, {true, true}}) {
        EXPECT_EQ(plans(layer.problem(type, finish)).size(), 1)
            << layer.name << ", type " << static_cast<int>(type) << ", addend " << finish.has_addend;
      }
    }
  }
}

TEST_P(Planning, FindsAPlanForEachLayerTransposed) {
  for (const Layer& layer : kLayers) {
    for (const Type type : floats()) {
      ConvProblem problem = layer.problem(type);
      problem.is_transposed = true;
      std::swap(problem.input, problem.output);
      std::swap(problem.channels, problem.filters);
      EXPECT_EQ(plans(problem).size(), 1) << layer.name << ", type " << static_cast<int>(type);
    }
  }
}

ConvProblem channels_first(const Layer& layer) {
  ConvProblem problem = layer.problem(Type::kFloat32);
  problem.is_channels_first = true;
  return problem;
}

TEST_P(Planning, FindsAPlanForEachLayerWithChannelsFirst) {
  for (const Layer& layer : kLayers) {
    ConvProblem problem = channels_first(layer);
    EXPECT_EQ(plans(problem).size(), 1) << layer.name;
    problem.is_transposed = true;
    std::swap(problem.input, problem.output);
    std::swap(problem.channels, problem.filters);
    EXPECT_EQ(plans(problem).size(), 1) << layer.name << ", transposed";
  }
}

TEST_P(Planning, HasGoodEnginesForExactFloat32WithChannelsFirstAndEvenPadding) {
  for (const Layer& layer : {kPlain, kStem, Layer{"pointwise", 256, 1024, 1, 14, 1, 1, 0, 0},
                             Layer{"atrous", 512, 256, 1, 32, 3, 1, 12, 12, 12},
                             Layer{"padded by a copy", 32, 32, 1, 57, 3, 2, 0, 0}}) {
    const ConvProblem problem = channels_first(layer);
    const ConvolutionPlan plan = plans(problem).at(0);
    EXPECT_FALSE(plan.is_last_resort) << layer.name;
    // An engine that changed the layout would need room for the result.
    EXPECT_LT(plan.workspace_bytes, problem.filters * problem.output[0] * problem.output[1] * sizeof(float))
        << layer.name;
  }
}

TEST_P(Planning, PassesOverCandidatesInOrderAndEndsOnALastResort) {
  const ConvProblem problem = kStem.problem(Type::kFloat16);
  const auto after = [&](size_t count) {
    return find_plans(describe_gpu(GetParam()), problem,
                      {.most_workspace = kAnyWorkspace, .passed_over = count}, 1);
  };
  const std::vector<ConvolutionPlan> ranked = plans(problem, 100);
  ASSERT_GT(ranked.size(), 2);
  for (const size_t rank : {size_t{1}, size_t{2}, ranked.size() - 1})
    EXPECT_EQ(engine_number(after(rank).at(0)), engine_number(ranked[rank]));
  EXPECT_TRUE(after(ranked.size()).at(0).is_last_resort);
  EXPECT_TRUE(after(1000).empty());
}

TEST(Convolution, AnA100HasOnlyLastResortsForSomeFormsOfALayer) {
  const auto is_last_resort = [](const ConvProblem& problem) {
    return find_plans(describe_gpu(80), problem, {.most_workspace = kAnyWorkspace}, 1).at(0).is_last_resort;
  };
  const Layer dilated_depthwise{"", 96, 96, 96, 28, 3, 1, 2, 2, 2};
  EXPECT_TRUE(is_last_resort(dilated_depthwise.problem(Type::kFloat16, {.has_bias = true})));
  EXPECT_FALSE(is_last_resort(dilated_depthwise.problem(Type::kFloat16)));
  ConvProblem uneven = channels_first(kUneven);
  uneven.batch = 1;
  EXPECT_TRUE(is_last_resort(uneven));
}

TEST_P(Planning, KeepsFloat32OffTheTensorCoresUnlessAllowed) {
  ConvProblem problem = kPlain.problem(Type::kFloat32, {true, true});
  const std::vector<ConvolutionPlan> exact = plans(problem, 100);
  ASSERT_FALSE(exact.empty());
  EXPECT_TRUE(std::ranges::none_of(exact, uses_tensor_cores));
  problem.allows_tf32 = true;
  // Turing has no TF32.
  EXPECT_EQ(uses_tensor_cores(plans(problem).at(0)), GetParam() != 75);
  EXPECT_TRUE(uses_tensor_cores(plans(kPlain.problem(Type::kFloat16)).at(0)));
}

TEST_P(Planning, NeverTransformsTheImage) {
  for (const Layer& layer : {kPlain, Layer{"wide", 64, 64, 1, 28, 9, 1, 4, 4}}) {
    for (const Type type : kFloats) {
      for (const Finish finish : {Finish{}, {true}}) {
        for (const ConvolutionPlan& plan : plans(layer.problem(type, finish), 100)) {
          EXPECT_FALSE(has_note(plan, CUDNN_NUMERICAL_NOTE_WINOGRAD)) << layer.name;
          EXPECT_FALSE(has_note(plan, CUDNN_NUMERICAL_NOTE_FFT)) << layer.name;
        }
      }
    }
  }
}

TEST_P(Planning, KeepsToTheWorkspace) {
  const auto needs_workspace = [](const ConvolutionPlan& plan) { return plan.workspace_bytes > 0; };
  const ConvProblem problem = kStem.problem(Type::kFloat16);
  ASSERT_TRUE(std::ranges::any_of(plans(problem, 100), needs_workspace));
  const std::vector<ConvolutionPlan> frugal = plans(problem, 100, 0);
  EXPECT_FALSE(frugal.empty());
  EXPECT_TRUE(std::ranges::none_of(frugal, needs_workspace));
}

TEST_P(Planning, DeclinesWhatItCannotFuse) {
  EXPECT_TRUE(plans(kPlain.problem(Type::kFloat16, {true, false, kGeluTanh})).empty());
}

TEST(Convolution, CudnnAcceptsTheArguments) {
  alignas(256) char memory[5][256];
  EXPECT_NO_THROW(
      describe_arguments({true, true}, {memory[0], memory[1], memory[2], memory[3], memory[4], nullptr}));
}

TEST(Product, BothOfCublassWaysToRefuseGiveNoCandidates) {
  const gpu::ProductProblem one_row{
      .count = 1, .rows = 1, .depth = 8, .columns = 8, .finish = {.has_bias = true}};
  for (const cublasStatus_t status : {CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_INVALID_VALUE}) {
    forced_answer = status;
    EXPECT_TRUE(find_products(nullptr, one_row, {.most_workspace = kAnyWorkspace}).empty());
  }
  forced_answer.reset();
}

TEST(Product, CublasAcceptsEveryDescriptionAndMissesOnlyItsHandle) {
  for (const Type type : kFloats) {
    for (const Finish finish : {Finish{}, {true, true}, {true, false, kGeluTanh}}) {
      try {
        find_products(nullptr, {type, true, 3, 5, 7, 9, 35, 0, finish}, {.most_workspace = kAnyWorkspace});
        ADD_FAILURE() << "a kernel was chosen without a handle";
      } catch (const Error& error) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "failed to choose a kernel", error.what());
      }
    }
  }
}

}  // namespace
}  // namespace sardonyx::cuda
