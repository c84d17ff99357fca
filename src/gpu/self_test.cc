#include "gpu/self_test.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <mutex>
#include <random>

#include "base/convert.h"
#include "base/platform/float_mode.h"
#include "gpu/target.h"
#include "ops/attention/attention_builder.h"
#include "runtime/program.h"

namespace sardonyx::gpu {
namespace {

constexpr const char* kPlainConvolution = "plain convolution";
constexpr const char* kPlainProduct = "plain product";

/// Eighths between -1 and 1, which every float type holds exactly.
Tensor sample_tensor(DType dtype, const Shape& shape, std::minstd_rand& random) {
  Tensor tensor(DType::kFloat32, shape);
  std::generate_n(tensor.data<float>(), tensor.size(),
                  [&] { return static_cast<float>(random() % 17) / 8 - 1; });
  return converted(tensor, dtype);
}

/// A graph with an output for each check. The checks share nothing, so a wrong output tells what is broken.
class CheckGraph {
 public:
  explicit CheckGraph(const GpuFeatures& gpu) {
    add_own_kernels();
    add_library_calls();
    if (gpu.has_asynchronous_copies()) add_tiled_checks();
    add_attention_check(DType::kFloat32);
    add_attention_check(DType::kFloat16);
    if (gpu.has_bfloat16()) add_attention_check(DType::kBFloat16);
  }

  const Graph& graph() const { return graph_; }

  /// Other numbers each time.
  std::vector<Value> feeds() {
    std::vector<Value> values;
    for (const Wire* wire : graph_.inputs())
      values.emplace_back(sample_tensor(wire->fact.dtype, to_shape(*wire->fact.shape), random_));
    return values;
  }

 private:
  Wire* input(const Shape& shape, DType dtype = DType::kFloat32) {
    Wire* wire = graph_.add_wire();
    wire->fact = Fact::tensor(dtype, Dims(shape.begin(), shape.end()));
    graph_.add_input(wire);
    return wire;
  }

  Wire* weights(const Shape& shape, DType dtype = DType::kFloat32) {
    return builder_.constant(sample_tensor(dtype, shape, random_));
  }

  /// Names the nodes since the last check too, for their errors.
  void check(const std::string& name, Wire* result) {
    for (Node* node : builder_.added()) {
      if (node->name.empty()) node->name = name;
    }
    graph_.add_output({name, result});
  }

  void check(const std::string& name, std::string_view op_type, const Wires& inputs,
             Attributes attributes = {}) {
    check(name, builder_.add(op_type, inputs, std::move(attributes)));
  }

  void add_own_kernels() {
    const Shape image{2, 8, 5, 6};
    check("activation", "Gelu", {input({64})});
    check("straight chain", "Mul", {builder_.add("Add", {input({4, 16}), input({16})}), input({4, 1})});
    check("elementwise", "Mul", {builder_.add("Add", {input({3, 9}), input({9})}), input({3, 1})});
    check("integers", "Sub", {input({40}, DType::kInt64), builder_.ints({3})});
    check("copy", builder_.transpose(input({5, 7}), {1, 0}));
    check("transposition", builder_.transpose(input({50, 70}), {1, 0}));
    check("gather", "Gather", {input({5, 4}), builder_.ints({4, 0, -3})});
    check("softmax", "Softmax", {input({2, 300})});
    check("layer norm", "LayerNormalization", {input({3, 64}), weights({64}), weights({64})});
    check("group norm", "InstanceNormalization", {input({1, 2, 40}), weights({2}), weights({2})});
    check("reduction", "ReduceSum", {input({3, 50}), builder_.ints({1})});
    check("pooling", "MaxPool", {input(image)}, {{"kernel_shape", Ints{2, 2}}});
    check("resize", "Resize", {input({1, 2, 3, 3}), nullptr, nullptr, builder_.ints({1, 2, 4, 5})},
          {{"mode", std::string("linear")}});
    check("depthwise", "Conv", {input(image), weights({8, 1, 3, 3}), weights({8})}, {{"group", 8}});
    // No library is asked for these two.
    check(kPlainConvolution, "ConvTranspose", {input({1, 2, 3, 3}), weights({2, 2, 2, 2})},
          {{"dilations", Ints{2, 1}}, {"output_padding", Ints{1, 0}}});
    check(kPlainProduct, "MatMul", {input({2, 1, 3, 4}), input({3, 4, 2})});
  }

  /// The 16-bit weights are inputs, since our tiles would take constant ones.
  void add_library_calls() {
    const Shape image{1, 8, 6, 6};
    const Attributes padded{{"pads", Ints{1, 1, 1, 1}}};
    constexpr DType kHalf = DType::kFloat16;
    check("cuDNN in float32", "Conv", {input(image), weights({8, 8, 3, 3})}, padded);
    check("cuDNN transposed", "ConvTranspose", {input(image), weights({8, 8, 2, 2})},
          {{"strides", Ints{2, 2}}});
    Wire* block = input(image, kHalf);
    Wire* sums = builder_.add("Conv", {block, input({8, 8, 3, 3}, kHalf), weights({8}, kHalf)}, padded);
    check("cuDNN in float16", "Add", {sums, block});
    check("cuBLASLt pointwise", "Conv", {input(image, kHalf), input({16, 8, 1, 1}, kHalf)});
    for (const DType dtype : {DType::kFloat32, kHalf}) {
      Wire* product = builder_.add("MatMul", {input({8, 32}, dtype), input({32, 16}, dtype)});
      check(format_text("cuBLASLt in {}", dtype), "Gelu",
            {builder_.add("Add", {product, weights({16}, dtype)})}, {{"approximate", std::string("tanh")}});
    }
  }

  /// The second is deep enough to be cut into parts.
  void add_tiled_checks() {
    constexpr DType kHalf = DType::kFloat16;
    const Wires layer{input({1, 8, 6, 6}, kHalf), weights({8, 8, 3, 3}, kHalf), weights({8}, kHalf)};
    check("tiles", "Relu", {builder_.add("Conv", layer, {{"pads", Ints{1, 1, 1, 1}}})});
    check("tiles in parts", "Relu",
          {builder_.add("MatMul", {input({2, 2048}, kHalf), weights({2048, 8}, kHalf)})});
  }

  /// It has more than one tile of keys. In float32, it needs more shared memory than a kernel gets unasked.
  void add_attention_check(DType dtype) {
    const Shape keys{1, 1, 70, 40};
    const FusedAttention::Settings settings{.scale = 0.5};
    check(format_text("attention in {}", dtype),
          add_attention(builder_, settings,
                        {input({1, 1, 12, 40}, dtype), input(keys, dtype), input(keys, dtype)}));
  }

  Graph graph_;
  Builder builder_{graph_};
  std::minstd_rand random_;
};

/// As a share of the largest result. It is generous, since a false alarm would cost the user the GPU.
double tolerance_of(DType dtype) {
  if (dtype == DType::kBFloat16) return 4e-2;
  return dtype == DType::kFloat16 ? 1e-2 : 1e-3;
}

/// Describes the first wrong element, if there is one.
std::string find_wrong_number(const Tensor& result, const Tensor& reference) {
  const std::vector<double> given = to_doubles(result);
  const std::vector<double> expected = to_doubles(reference);
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!(std::abs(given.at(i) - expected[i]) <= largest * tolerance_of(reference.dtype())))
      return format_text("{} instead of {}", static_cast<float>(given[i]), static_cast<float>(expected[i]));
  }
  return {};
}

/// Our plain sums standing in for a library would hide that it does not work.
std::string find_idle_library(const GpuActivity& activity) {
  for (const std::string& name : activity.plain_sum_nodes) {
    if (name == kPlainConvolution || name == kPlainProduct) continue;
    return format_text("the library refused the check '{}'.{}{}", name, activity.refusal.empty() ? "" : " ",
                       activity.refusal);
  }
  return {};
}

std::string find_failure(Backend& backend, CheckGraph& checks) {
  ThreadPool& pool = ThreadPool::serial();
  const std::shared_ptr<const Provider> provider = make_gpu_provider(backend, {});
  const Program tested(checks.graph().clone(), {.providers = {provider}}, pool);
  const Program portable(checks.graph().clone(), {.optimization = OptimizationLevel::kNone}, pool);
  for (const char* manner : {"", " when it was run again"}) {
    const std::vector<Value> feeds = checks.feeds();
    const std::vector<Value> expected = portable.run(feeds, {.pool = pool});
    const std::vector<Value> results = tested.run(feeds, {.pool = pool});
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string wrong = find_wrong_number(results[i].tensor(), expected[i].tensor());
      if (!wrong.empty())
        return format_text("the check '{}' gave {}{}.", checks.graph().outputs()[i].name, wrong, manner);
    }
  }
  return find_idle_library(accelerator_of(*provider)->activity().summary());
}

GpuSelfTest run_self_test(Backend& backend) {
  const auto start = std::chrono::steady_clock::now();
  const FloatMode mode(FloatMode::standard());
  const GpuFeatures gpu = backend.features();
  CheckGraph checks(gpu);
  GpuSelfTest test{.gpu = gpu.name, .capability = gpu.capability};
  for (const GraphOutput& output : checks.graph().outputs()) test.checks.push_back(output.name);
  try {
    test.failure = find_failure(backend, checks);
  } catch (const Error& error) {
    test.failure = error.what();
  }
  test.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return test;
}

bool is_short_of_memory(Backend& backend) {
  // Loading the libraries' kernels takes memory too.
  constexpr size_t kAmpleBytes = 64 << 20;
  try {
    return !backend.allocate(kAmpleBytes);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

GpuSelfTest self_test(Backend& backend) {
  static std::mutex mutex;
  // Never destroyed, since a thread may load a model while the process exits.
  static auto& outcomes = *new std::map<const Backend*, GpuSelfTest>;
  const std::lock_guard lock(mutex);
  if (const auto found = outcomes.find(&backend); found != outcomes.end()) return found->second;
  GpuSelfTest test = run_self_test(backend);
  if (test.failure.empty() || !is_short_of_memory(backend)) outcomes.emplace(&backend, test);
  return test;
}

}  // namespace sardonyx::gpu
