#include "fuzz/targets.h"

#include <new>

#include "base/copy.h"
#include "base/error.h"
#include "graph/printer.h"
#include "onnx/read/message.h"
#include "onnx/read/model_reader.h"
#include "onnx/read/tensor_reader.h"
#include "onnx/write/model_writer.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/tools/other_engines.h"
#include "session/loaded_model.h"

namespace sardonyx::fuzz {
namespace {

/// The bits of a model's version.
enum Choice {
  kPortable = 1,
  kConstantFeeds = 2,
  kFreeLengths = 4,
  kThreads = 8,
  kNarrow = 16,
  kFreeRank = 32
};

bool is_accepted(FunctionRef<void()> work) try {
  work();
  return true;
} catch (const Error&) {
  return false;
} catch (const std::bad_alloc&) {
  return false;
}

SessionOptions options_for(int64_t choices) {
  SessionOptions options{.threads = choices & kThreads ? 2 : 1};
  if (choices & kPortable) options.optimization = OptimizationLevel::kNone;
  if (choices & kNarrow) options.providers = {{"CPUExecutionProvider", {{"precision", "bf16"}}}};
  return options;
}

Value made_up(const Fact& type, int64_t free_length) {
  if (type.kind == Fact::Kind::kOptional) return made_up(*type.content, free_length);
  if (type.kind == Fact::Kind::kSequence)
    return Value::sequence({made_up(*type.content, free_length), made_up(*type.content, free_length + 1)});
  Shape shape;
  for (const Dim& length : type.shape.value_or(Dims{free_length}))
    shape.push_back(length.is_known() ? length.value() : free_length);
  return zeros(type.dtype, std::move(shape));
}

/// Declares each input as its feed is, so that a mutated feed gets past the session's first check.
std::map<std::string, Value> take_feeds(Graph& graph, int64_t choices) {
  std::map<std::string, Value> feeds;
  for (Wire* input : graph.inputs()) {
    if (!input->default_value) {
      feeds[input->name] = made_up(input->fact, 2);
    } else if (!(choices & kConstantFeeds)) {
      const Tensor feed = *std::exchange(input->default_value, std::nullopt);
      feeds[input->name] = feed;
      input->fact = Fact::tensor(feed.dtype(),
                                 choices & kFreeLengths ? unknown_dims(feed.rank()) : to_dims(feed.shape()));
      if (choices & kFreeRank) input->fact.shape.reset();
      input->declared = input->fact;
    }
  }
  return feeds;
}

}  // namespace

bool try_load(Bytes bytes) {
  is_accepted([&] {
    Storage storage = Storage::in_memory(as_chars(bytes), {});
    read_tensor(storage.content(), storage);
  });
  return is_accepted([&] {
    Model model = read_model_bytes(bytes);
    print_graph(model.graph);
    write_model(model);
    const SessionOptions options = options_for(model.model_version & ~kThreads);
    LoadedModel::load(std::move(model), options);
  });
}

bool try_optimize(Bytes bytes) {
  return is_accepted([&] {
    const int64_t choices = read_model_bytes(bytes).model_version;
    if (choices & kThreads) convert_model_bytes(bytes, DType::kBFloat16);
    OptimizerOptions options{.inline_functions = !(choices & kPortable),
                             .freeze_initializers = (choices & kConstantFeeds) != 0,
                             .fixed_point = true,
                             .to_float16 = (choices & kNarrow) != 0,
                             .infer_shapes = !(choices & kFreeLengths)};
    for (const PassInfo& pass : optimizer_passes()) {
      if (pass.is_fuse_or_elimination || pass.is_simplification) options.passes.push_back(pass.name);
    }
    const OptimizedModel optimized(bytes, options);
    std::string file(optimized.report().bytes_after, '\0');
    optimized.copy_to(file.data());
  });
}

bool try_run(Bytes bytes) {
  return is_accepted([&] {
    Model model = read_model_bytes(bytes);
    const SessionOptions options = options_for(model.model_version);
    const std::map<std::string, Value> feeds = take_feeds(model.graph, model.model_version);
    const Session session = LoadedModel::load(std::move(model), options);
    const RunOptions limited{.poll = [] { fail("the run takes too long"); }};
    // The second run reuses the plan and the memory of the first.
    for (int run = 0; run < 2; ++run) session.run(feeds, {}, limited);
  });
}

}  // namespace sardonyx::fuzz
