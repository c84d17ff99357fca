// Traces, saved models, and external data from elsewhere than the model's folder.
#include "session/example.h"

namespace sardonyx {
namespace {

class Profiles : public InFolder {};

TEST_F(Profiles, BeginWithTheLoadingAndNameEachStepsProvider) {
  const Session session = load_example({.profile_prefix = folder + "trace"});
  EXPECT_GT(session.profiling_start_time(), 0);
  EXPECT_EQ(code_of([&] { session.start_profiling(folder + "second"); }), ErrorCode::kFail);
  for (int run = 0; run < 3; ++run) session.run({{"X", twos()}});
  const std::string name = session.end_profiling();
  EXPECT_TRUE(name.starts_with(folder + "trace_") && name.ends_with(".json")) << name;
  const std::string trace = content_of(name);
  EXPECT_EQ(occurrences(trace, R"("name":"model_loading_uri")"), 1);
  EXPECT_EQ(occurrences(trace, R"("name":"model_run")"), 3);
  EXPECT_EQ(occurrences(trace, R"("provider":"CPUExecutionProvider")"), 3);
  EXPECT_EQ(session.end_profiling(), "");
  EXPECT_EQ(session.profiling_start_time(), 0);
}

TEST_F(Profiles, AreWrittenWhenTheSessionGoes) {
  {
    const Session session = load_example();
    session.run({{"X", twos()}});
    session.start_profiling(folder + "late");
    session.run({{"X", twos()}});
  }
  const std::string trace = content_of(std::filesystem::directory_iterator(folder)->path());
  EXPECT_EQ(occurrences(trace, "model_run"), 1);
  EXPECT_EQ(code_of([&] { load_example().start_profiling(folder + "absent/trace"); }), ErrorCode::kFail);
}

TEST_F(Profiles, LogWhatIsWrongWithTheCounters) {
  CapturedLog log;
  const SessionOptions options{.config = {{kCountersFileKey, folder + "counters.json"}},
                               .environment = log.environment(),
                               .profile_prefix = folder + "trace"};
  load_example(options);
  // With the mark that some editors put first.
  std::ofstream(folder + "counters.json")
      << "\xef\xbb\xbf" << R"({"perf::PERF_COUNT_SW_CPU_CLOCK": "kernel"})";
  load_example(options);
  ASSERT_EQ(log.lines.size(), 2U);
  EXPECT_EQ(occurrences(log.lines[0], "No such file"), 1) << log.lines[0];
  EXPECT_EQ(occurrences(log.lines[1], "label 'kernel' is in use"), 1) << log.lines[1];
}

TEST(Profiler, GivesTheNumbersOfSeveralSessions) {
  const Profiler profiler;
  for (const Session& session : {load_example(), load_example()}) {
    session.set_profiler(profiler);
    session.run({{"X", twos()}});
    session.set_profiler(std::nullopt);
    session.run({{"X", twos()}});
  }
  const Profile profile = profiler.take();
  EXPECT_EQ(profile.events.shape(), (Shape{4, Profile::kFirstCounter}));
  EXPECT_EQ(profile.steps.at(0).output_bytes, 24);
  EXPECT_EQ(profiler.take().events.dim(0), 0);
}

class SavedModel : public InFolder {};

TEST_F(SavedModel, HasTheSessionsInitializers) {
  load_example({.initializers = {{"W", twos()}}, .optimized_model_path = folder + "saved.onnx"});
  const Session saved = Session::from_file(folder + "saved.onnx");
  EXPECT_EQ(numbers(saved.run({{"X", twos()}}).at(0)), std::vector<float>(6, 4));
  EXPECT_EQ(code_of([&] { load_example({.optimized_model_path = folder + "saved.ort"}); }),
            ErrorCode::kNotImplemented);
  EXPECT_EQ(code_of([&] { load_example({.optimized_model_path = folder}); }), ErrorCode::kFail);
}

class ExternalWeights : public InFolder {
 protected:
  static std::vector<float> products(const Session& session) {
    return numbers(session.run({{"X", twos()}}).at(0));
  }

  const std::string model = model_with_external_weights();
  const std::vector<float> stored{0, 1, 2, 3, 4, 5, 6};
  const std::span<const std::byte> data = std::as_bytes(std::span(stored));
  const std::vector<float> expected{2, 4, 6, 8, 10, 12};
};

TEST_F(ExternalWeights, ComeFromAFolderForAModelInMemory) {
  EXPECT_EQ(code_of([&] { Session::from_bytes(bytes_of(model)); }), ErrorCode::kInvalidArgument);
  std::ofstream(folder + "w.bin").write(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  const Session session = Session::from_bytes(bytes_of(model), {.external_data = {.folder = folder}});
  EXPECT_EQ(products(session), expected);
  EXPECT_EQ(session.external_files(), std::vector<std::string>{"w.bin"});
}

TEST_F(ExternalWeights, ComeFromAFileInMemoryAndAreSaved) {
  std::ofstream(folder + "model.onnx") << model;
  SessionOptions options{.external_data = {.files = {{"./w.bin", data}}},
                         .optimized_model_path = folder + "saved.onnx"};
  EXPECT_EQ(products(Session::from_bytes(bytes_of(model), options)), expected);
  EXPECT_EQ(products(Session::from_file(folder + "model.onnx", options)), expected);
  EXPECT_EQ(products(Session::from_file(folder + "saved.onnx")), expected);
  options.external_data.files = {{"w.bin", data.first(data.size() - 1)}};
  EXPECT_EQ(code_of([&] { Session::from_bytes(bytes_of(model), options); }), ErrorCode::kInvalidGraph);
}

TEST_F(ExternalWeights, ComeFromTensorsThatMustFitAndAreCopied) {
  const auto load = [&](std::map<std::string, Tensor> tensors) {
    return Session::from_bytes(bytes_of(model), {.external_data = {.tensors = std::move(tensors)}});
  };
  Tensor weights = twos();
  const Session session = load({{"W", weights}});
  weights.values<float>()[0] = 100;
  EXPECT_EQ(products(session), std::vector<float>(6, 4));
  EXPECT_EQ(code_of([&] { load({{"W", weights.reshaped({2, 3})}}); }), ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([&] { load({{"W", weights}, {"V", weights}}); }), ErrorCode::kInvalidArgument);
}

}  // namespace
}  // namespace sardonyx
