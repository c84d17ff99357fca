#include "cpu/kernel_case.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/copy.h"
#include "base/error.h"
#include "ops/fused/channels_last.h"

namespace sardonyx {
namespace {

enum class Edge { kStart, kEnd };

/// A read-only copy with an unreadable page just beyond one edge, so that a stray access faults.
Tensor guarded(const Tensor& tensor, Edge edge) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto bytes = static_cast<int64_t>(tensor.byte_size());
  const int64_t inside = round_up(bytes, page);
  const size_t mapped = inside + 2 * page;
  void* memory = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "no memory for a guarded tensor");
  std::byte* start = static_cast<std::byte*>(memory) + page;
  std::byte* data = edge == Edge::kStart ? start : start + inside - bytes;
  mprotect(start, inside, PROT_READ | PROT_WRITE);
  std::copy_n(tensor.bytes(), bytes, data);
  mprotect(start, inside, PROT_READ);
  return {tensor.dtype(), tensor.shape(), data,
          std::shared_ptr<void>(memory, [mapped](void* pages) { munmap(pages, mapped); })};
}

std::vector<Value> guarded(std::vector<Value> values, Edge edge) {
  for (Value& value : values) value = guarded(value.tensor(), edge);
  return values;
}

/// A run on these leaves NaN wherever the next run might forget to write.
std::vector<Value> poisoned(std::vector<Value> values) {
  for (Value& value : values) {
    if (value.tensor().dtype() != DType::kFloat32) continue;
    value = Tensor(DType::kFloat32, value.tensor().shape());
    fill(value.tensor(), Tensor::of<float>({}, {kNaN}));
  }
  return values;
}

Tensor last_sample(const Tensor& batch) {
  Shape shape = batch.shape();
  shape.front() = 1;
  Tensor sample(batch.dtype(), shape);
  copy_elements(batch, batch.size() - sample.size(), sample, 0, sample.size());
  return sample;
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  ASSERT_EQ(actual.shape(), expected.shape());
  const float* found = actual.data<float>();
  const float* wanted = expected.data<float>();
  const int64_t size = expected.size();
  float greatest = 1;
  for (int64_t i = 0; i < size; ++i) {
    if (std::isfinite(wanted[i])) greatest = std::max(greatest, std::abs(wanted[i]));
  }
  for (int64_t i = 0; i < size; ++i) {
    if (found[i] == wanted[i] || std::abs(found[i] - wanted[i]) <= tolerance * greatest) continue;
    ASSERT_TRUE(std::isnan(found[i]) && std::isnan(wanted[i]))
        << format_text("element {} of {} is {}, not {}", i, expected.shape(), found[i], wanted[i]);
  }
}

/// One NaN is as good as another.
void expect_same_bits(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  if (actual.size() == 0 || std::memcmp(actual.bytes(), expected.bytes(), actual.byte_size()) == 0) return;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const float found = actual.data<float>()[i];
    const float wanted = expected.data<float>()[i];
    if (std::isnan(found) && std::isnan(wanted)) continue;
    ASSERT_TRUE(found == wanted && std::signbit(found) == std::signbit(wanted))
        << format_text("element {} of {} changed from {} to {}", i, actual.shape(), wanted, found);
  }
}

std::string describe(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes()) {
    text += "\n  " + node.op_type;
    for (const Wire* wire : node.inputs()) text += " " + (wire ? to_string(wire->fact) : "-");
    for (const Attribute& attribute : node.attributes) {
      if (const auto* values = std::get_if<Ints>(&attribute.content))
        text += format_text(" {}={}", attribute.name, *values);
      if (const auto* value = std::get_if<int64_t>(&attribute.content))
        text += format_text(" {}={}", attribute.name, *value);
    }
  }
  return text;
}

}  // namespace

KernelCase::KernelCase(uint64_t seed) : KernelCase(std::make_unique<Graph>()) {
  state_ = seed * 0x9e3779b97f4a7c15;
  batch = between(1, 3);
}

// The standard library's distributions differ between implementations, so this is a generator of its own.
int64_t KernelCase::between(int64_t lowest, int64_t highest) {
  state_ = state_ * 6364136223846793005 + 1442695040888963407;
  return lowest + static_cast<int64_t>(state_ >> 33) % (highest - lowest + 1);
}

int64_t KernelCase::pick(std::initializer_list<int64_t> values) {
  return values.begin()[between(0, std::ssize(values) - 1)];
}

const char* KernelCase::pick(std::initializer_list<const char*> names) {
  return names.begin()[between(0, std::ssize(names) - 1)];
}

Ints KernelCase::several(size_t count, int64_t lowest, int64_t highest) {
  Ints values(count);
  for (int64_t& value : values) value = between(lowest, highest);
  return values;
}

Ints KernelCase::permutation(size_t count) {
  Ints order = iota(count);
  for (int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Tensor KernelCase::noise(Shape shape, double deviation) {
  constexpr int64_t kSteps = 1 << 23;
  const double step = std::sqrt(3.0) * deviation / kSteps;
  Tensor tensor(DType::kFloat32, std::move(shape));
  float* values = tensor.data<float>();
  for (int64_t i = tensor.size(); i-- > 0;)
    values[i] = static_cast<float>(static_cast<double>(between(-kSteps, kSteps)) * step);
  return tensor;
}

Tensor KernelCase::sprinkled(Tensor tensor, std::initializer_list<float> values) {
  for (const float value : values) {
    for (int64_t left = between(0, 2); left > 0 && tensor.size() > 0; --left)
      tensor.data<float>()[between(0, tensor.size() - 1)] = value;
  }
  return tensor;
}

Wire* KernelCase::input(Tensor tensor) {
  Wire* wire = owned_graph_->add_wire();
  wire->fact = Fact::tensor(tensor.dtype(), to_dims(tensor.shape()));
  owned_graph_->add_input(wire);
  feeds_.emplace_back(std::move(tensor));
  return wire;
}

Wire* KernelCase::batch_input(Tensor tensor) {
  batch_feeds_.push_back(feeds_.size());
  Wire* wire = input(std::move(tensor));
  wire->fact.shape->front() = batch_symbol_;
  return wire;
}

Wire* KernelCase::image_input(const Tensor& images) {
  return transpose(batch_input(transposed(images, to_channels_last(images.rank()))),
                   to_channels_first(images.rank()));
}

Wire* KernelCase::weights(const Tensor& tensor) { return constant(guarded(tensor, Edge::kEnd)); }

void KernelCase::output(Wire* wire) { owned_graph_->add_output({.wire = wire}); }

std::unique_ptr<Program> KernelCase::load(const std::string& isa) const {
  return std::make_unique<Program>(owned_graph_->clone(),
                                   ProgramOptions{.providers = {make_cpu_provider(isa, options)}},
                                   ThreadPool::serial());
}

std::vector<std::set<std::string>> KernelCase::check(const std::vector<std::string>& isas) const {
  static ThreadPool pools[] = {ThreadPool(2), ThreadPool(3), ThreadPool(17)};
  SCOPED_TRACE(format_text("a batch of {} through{}", batch, describe(*owned_graph_)));
  ThreadPool& serial = ThreadPool::serial();
  const std::vector<Value> expected =
      Program(owned_graph_->clone(), {OptimizationLevel::kNone}, serial).run(feeds_, {serial});
  const std::vector<Value> at_start = guarded(feeds_, Edge::kStart);
  const std::vector<Value> at_end = guarded(feeds_, Edge::kEnd);
  const std::vector<Value> poison = poisoned(feeds_);

  std::vector<std::set<std::string>> reached;
  for (const std::string& isa : isas) {
    SCOPED_TRACE(isa);
    const std::unique_ptr<Program> program = load(isa);
    KernelNames kernels;
    const std::vector<Value> outputs = program->run(at_end, {.pool = serial, .observer = &kernels});
    for (size_t i = 0; i < outputs.size(); ++i)
      expect_close(outputs[i].tensor(), expected[i].tensor(), tolerance);
    for (ThreadPool& pool : pools) {
      SCOPED_TRACE(format_text("{} threads", pool.threads()));
      if (kThinning == 1) program->run(poison, {pool});
      const std::vector<Value> again = program->run(pool.threads() == 2 ? at_start : at_end, {pool});
      for (size_t i = 0; i < outputs.size(); ++i) expect_same_bits(again[i].tensor(), outputs[i].tensor());
    }
    if (batch > 1 && !batch_feeds_.empty()) check_last_sample(*program, outputs);
    reached.push_back(std::move(kernels.names));
  }
  return reached;
}

void KernelCase::check_last_sample(const Program& program, const std::vector<Value>& outputs) const {
  SCOPED_TRACE("the last sample alone");
  std::vector<Value> sample = feeds_;
  for (const size_t feed : batch_feeds_) sample[feed] = last_sample(feeds_[feed].tensor());
  const std::vector<Value> alone = program.run(guarded(sample, Edge::kEnd), {ThreadPool::serial()});
  for (size_t i = 0; i < outputs.size(); ++i)
    expect_same_bits(alone[i].tensor(), last_sample(outputs[i].tensor()));
}

void check_cases(int count, std::initializer_list<const char*> kernels,
                 const std::function<void(KernelCase&)>& build, const std::vector<std::string>& isas) {
  std::vector<std::set<std::string>> reached(isas.size());
  const auto first_miss = [&]() -> std::string {
    for (size_t isa = 0; isa < isas.size(); ++isa) {
      const std::string names = join({reached[isa].begin(), reached[isa].end()}, ", ");
      for (const char* kernel : kernels) {
        if (names.find(kernel) == std::string::npos)
          return format_text("{} never ran {}, only: {}", isas[isa], kernel, names);
      }
    }
    return "";
  };
  // However few the cases, they go on until every kernel has had its turn.
  for (int seed = 0; seed < count && (seed * kThinning < count || !first_miss().empty()); ++seed) {
    SCOPED_TRACE(format_text("seed {}", seed));
    KernelCase test(seed);
    build(test);
    std::vector<std::set<std::string>> ran = test.check(isas);
    if (testing::Test::HasFailure()) return;
    for (size_t isa = 0; isa < isas.size(); ++isa) reached[isa].merge(ran[isa]);
  }
  EXPECT_EQ(first_miss(), "");
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace sardonyx
