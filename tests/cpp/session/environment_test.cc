// The log, shared threads, configuration entries and asynchronous runs.
#include <future>
#include <limits>

#include "session/example.h"

namespace sardonyx {
namespace {

using Lines = std::vector<std::string>;

TEST(Logger, KeepsNamesAsText) {
  CapturedLog log;
  const Logger logger = log.environment().logger({}, "a\nb");
  logger.write(Severity::kInfo, "dropped");
  // An override of the direction, a line separator, a stray byte, an accented letter and a joiner.
  logger.write_lines(Severity::kError, {"\x1b[2J\r\n", "\xe2\x80\xae\xe2\x80\xa8\xff\xc3\xa9\xe2\x80\x8d"});
  EXPECT_EQ(log.lines, Lines{"[E:sardonyx:a\\nb] \\x1b[2J\\r\\n\n\\u202e\\u2028\\xff\xc3\xa9\xe2\x80\x8d"});
}

TEST(Environment, LogsTheLoadingAtTheSeverityOfTheSessionOrElseItsOwn) {
  CapturedLog log;
  Environment environment = log.environment();
  load_example({.environment = environment});
  EXPECT_EQ(log.lines, Lines{});
  environment.set_log_severity(Severity::kInfo);
  load_example({.environment = environment});
  EXPECT_EQ(log.lines, Lines{"[I:sardonyx:all] " + kExample + " is loaded on CPUExecutionProvider."});
  load_example({.environment = environment, .log_severity = Severity::kVerbose, .log_id = "mine"});
  ASSERT_EQ(log.lines.size(), 3U);
  EXPECT_TRUE(log.lines[2].starts_with("[V:sardonyx:mine] It runs as:\n")) << log.lines[2];
}

std::ptrdiff_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(Environment, LendsOnePoolToItsSessionsAndNeedNotOutliveThem) {
  const std::string model = model_with_external_weights();
  std::vector<Session> sessions;
  {
    const Environment environment({.threads = 3});
    EXPECT_EQ(environment.threads(), 3);
    const SessionOptions options{
        .external_data = {.tensors = {{"W", twos()}}}, .environment = environment, .shares_threads = true};
    for (int i = 0; i < 4; ++i) sessions.push_back(Session::from_bytes(bytes_of(model), options));
  }
  constexpr int64_t kRows = 100'000;
  const Tensor large = Tensor::of<float>({kRows, 3, 2}, std::vector<float>(kRows * 6, 3));
  const auto run = [&](const Session& session) {
    EXPECT_EQ(numbers(session.run({{"X", large}}).at(0)).back(), 6);
  };
  run(sessions.front());
  const std::ptrdiff_t with_workers = threads_in_process();
  EXPECT_GE(with_workers, 3);
  for (const Session& session : sessions) run(session);
  EXPECT_LE(threads_in_process(), with_workers);
  EXPECT_EQ(code_of([] { load_example({.shares_threads = true}); }), ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([] { Environment({.threads = -1}); }), ErrorCode::kInvalidArgument);
}

TEST(Config, FlushesDenormalsOnRequest) {
  const Tensor tiny =
      Tensor::of<float>({3, 2}, std::vector<float>(6, std::numeric_limits<float>::denorm_min()));
  const auto first_product = [&](const char* value) {
    return numbers(load_example({.config = {{kDenormalsAsZeroKey, value}}}).run({{"X", tiny}}).at(0)).at(0);
  };
  EXPECT_GT(first_product("0"), 0);
  EXPECT_EQ(first_product("1"), 0);
}

TEST(Config, WarnsOfOtherKeysUnlessTheSeverityIsHigher) {
  CapturedLog log;
  SessionOptions options{.config = {{"a.key", "1"}, {kDenormalsAsZeroKey, "0"}},
                         .environment = log.environment()};
  const Session session = load_example(options);
  ASSERT_EQ(session.warnings().size(), 1U);
  const auto outputs =
      session.run({{"X", twos()}}, {}, {.config = {{"b.key", "1"}, {kArenaShrinkageKey, "cpu:0"}}});
  EXPECT_EQ(numbers(outputs.at(0)).back(), 12);
  ASSERT_EQ(log.lines.size(), 2U);
  EXPECT_EQ(log.lines[0], "[W:sardonyx:all] " + session.warnings()[0]);
  EXPECT_EQ(occurrences(log.lines[0], "'a.key'") + occurrences(log.lines[1], "'b.key'"), 2);
  options.log_severity = Severity::kError;
  EXPECT_EQ(load_example(options).warnings(), Lines{});
}

TEST(ProviderOptions, ReadAFlagInAnyUsualSpelling) {
  const auto settled = [](const char* provider, const char* option, const char* value) {
    return select_providers({{provider, {{option, value}}}}, true).chosen.at(0).options;
  };
  for (const char* value : {"1", "true", "True", "TRUE"})
    EXPECT_EQ(settled("CPUExecutionProvider", "round_each_node", value).at("round_each_node"), "1");
  for (const char* value : {"0", "false", "False"})
    EXPECT_EQ(settled("CPUExecutionProvider", "round_each_node", value).at("round_each_node"), "0");
  EXPECT_EQ(code_of([&] { settled("CPUExecutionProvider", "tune_each_node", "yes"); }),
            ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([&] { settled("CUDAExecutionProvider", "use_tf32", "yes"); }),
            ErrorCode::kInvalidArgument);
}

TEST(RunAsync, GivesTheOutputsOrTheErrorAndOutlivesTheSession) {
  std::vector<float> result;
  ErrorCode code{};
  {
    const Session session = load_example();
    session.run_async({{"X", twos()}}, {"Y"},
                      [&](const std::vector<Value>& outputs, const std::exception_ptr& error) {
                        if (!error) result = numbers(outputs.at(0));
                      });
    session.run_async({}, {}, [&](const std::vector<Value>& outputs, const std::exception_ptr& error) {
      if (error && outputs.empty()) code = code_of([&] { std::rethrow_exception(error); });
    });
    EXPECT_EQ(code_of([&] { session.run_async({}, {}, {}); }), ErrorCode::kInvalidArgument);
  }
  wait_for_background_jobs();
  EXPECT_EQ(result, (std::vector<float>{2, 4, 6, 8, 10, 12}));
  EXPECT_EQ(code, ErrorCode::kInvalidArgument);
}

TEST(RunAsync, ABusySessionHoldsUpNoOtherAndLosesNoRun) {
  const Session busy = load_example();
  std::promise<void> other_is_done;
  const std::shared_future<void> released = other_is_done.get_future();
  std::atomic<int> answers = 0;
  for (int i = 0; i < 20; ++i) {
    busy.run_async({{"X", twos()}}, {}, [&answers, released](const auto&, const auto&) {
      released.wait();
      ++answers;
    });
  }
  EXPECT_EQ(code_of([] { wait_for_background_jobs([] { throw Error(ErrorCode::kFail, "enough"); }); }),
            ErrorCode::kFail);
  load_example().run_async({{"X", twos()}}, {}, [&](const auto&, const auto&) { other_is_done.set_value(); });
  wait_for_background_jobs();
  EXPECT_EQ(answers, 20);
}

}  // namespace
}  // namespace sardonyx
