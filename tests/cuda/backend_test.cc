#include "gpu/backend.h"

#include <gtest/gtest.h>

#include <new>
#include <utility>

#include "fake_runtime.h"
#include "sardonyx/error.h"

namespace sardonyx::cuda {

extern "C" std::remove_pointer_t<gpu::BackendEntry> sardonyx_open_backend;

namespace {

/// GPU 0 is never opened, so that every attempt on it meets the checks.
std::string obstacle_with(const FakeRuntime& runtime, int device = 0, int version = gpu::kBackendVersion) {
  fake = runtime;
  std::string obstacle;
  EXPECT_EQ(sardonyx_open_backend(version, device, &obstacle), nullptr);
  return obstacle;
}

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

TEST(Opening, EachObstacleHasItsOwnMessage) {
  EXPECT_SAYS(obstacle_with({.driver_version = 0}), "No NVIDIA driver");
  EXPECT_SAYS(obstacle_with({.driver_version = 12040}), "supports CUDA 12.4");
  EXPECT_SAYS(obstacle_with({.device_count = 0}), "finds no GPU");
  EXPECT_SAYS(obstacle_with({}, 2), "device_id 2. Choose one from 0 to 1");
  EXPECT_SAYS(obstacle_with({.device_count = 1}, -1), "device_id -1. Choose 0");
  EXPECT_SAYS(obstacle_with({.capability = 72}), "(Fake) has compute capability 7.2");
  EXPECT_SAYS(obstacle_with({.capability = 87, .loading = cudaErrorNoKernelImageForDevice}),
              "no code for GPU 0 (Fake, sm_87)");
  EXPECT_SAYS(obstacle_with({.capability = 110, .loading = cudaErrorUnsupportedPtxVersion}),
              "driver is too old to compile Sardonyx's kernels for GPU 0 (Fake, sm_110)");
  EXPECT_SAYS(obstacle_with({.loading = cudaErrorJitCompilationDisabled}),
              "failed to load Sardonyx's kernels");
  EXPECT_SAYS(obstacle_with({.allocation = cudaErrorMemoryAllocation}), "Memory is exhausted");
  EXPECT_SAYS(obstacle_with({}, 0, gpu::kBackendVersion + 1), "another version");
}

TEST(Opening, LaunchesOverlapOnlyIfTheLoadedCodeWaits) {
  int device = 2;
  for (const auto& [capability, image] : {std::pair{75, 75}, {87, 80}, {90, 90}, {120, 80}, {120, 90}}) {
    fake = {.device_count = 8, .capability = capability, .image = image};
    std::string obstacle;
    gpu::Backend* backend = sardonyx_open_backend(gpu::kBackendVersion, device++, &obstacle);
    ASSERT_NE(backend, nullptr) << obstacle;
    EXPECT_EQ(backend->features().capability, capability);
    backend->launch(*backend->make_stream(), gpu::CopyJob{}, {1, gpu::kWarp});
    EXPECT_EQ(fake.has_overlapped, image == 90);
  }
}

class SecondGpu : public testing::Test {
 protected:
  static gpu::Backend* open() {
    std::string obstacle;
    return sardonyx_open_backend(gpu::kBackendVersion, 1, &obstacle);
  }

  void SetUp() override {
    fake = {};
    backend = open();
    ASSERT_NE(backend, nullptr);
    fake = {};
  }

  void TearDown() override {
    EXPECT_EQ(fake.live_handles, 0);
    EXPECT_EQ(fake.last_error, cudaSuccess);
    EXPECT_FALSE(fake.is_capturing);
  }

  std::unique_ptr<Recording> record_a_launch(Stream& stream) {
    return stream.record([&] { backend->launch(stream, gpu::CopyJob{}, {1, gpu::kWarp}); });
  }

  gpu::Backend* backend = nullptr;
};

TEST_F(SecondGpu, IsOpenedOnce) { EXPECT_EQ(open(), backend); }

TEST_F(SecondGpu, IsCurrentOnlyDuringCalls) {
  for (const int callers : {-1, 0}) {
    fake = {.current_device = callers};
    std::shared_ptr<void> memory = backend->allocate(1);
    EXPECT_EQ(std::exchange(fake.last_device, -1), 1);
    EXPECT_EQ(fake.current_device, callers);
    memory.reset();
    EXPECT_EQ(fake.last_device, 1);
    EXPECT_EQ(fake.current_device, callers);
  }
}

TEST_F(SecondGpu, GivesNullOnlyForExhaustedMemory) {
  fake.allocation = cudaErrorMemoryAllocation;
  EXPECT_EQ(backend->allocate(1), nullptr);
  EXPECT_EQ(fake.last_error, cudaSuccess);
  fake.allocation = cudaErrorIllegalAddress;
  EXPECT_THROW(backend->allocate(1), Error);
  EXPECT_EQ(fake.current_device, -1);
}

TEST_F(SecondGpu, RecordsAgainAfterEachKindOfFailure) {
  const std::unique_ptr<Stream> stream = backend->make_stream();
  for (cudaError_t* step : {&fake.launch, &fake.end_of_capture, &fake.instantiation}) {
    *step = cudaErrorStreamCaptureInvalidated;
    EXPECT_THROW(record_a_launch(*stream), Error);
    EXPECT_EQ(fake.last_error, cudaSuccess);
    *step = cudaSuccess;
  }
  EXPECT_THROW(stream->record([] { throw std::bad_alloc(); }), std::bad_alloc);
  const std::unique_ptr<Recording> recording = record_a_launch(*stream);
  ASSERT_NE(recording, nullptr);
  recording->replay();
  EXPECT_EQ(fake.replays, 1);
}

TEST_F(SecondGpu, WorksOnABorrowedStreamButRecordsOnItsOwn) {
  constexpr uintptr_t kHandle = 0x1000;
  auto* const borrowed = reinterpret_cast<cudaStream_t>(kHandle);
  const std::unique_ptr<Stream> stream = backend->borrow_stream(kHandle);
  backend->launch(*stream, gpu::CopyJob{}, {1, gpu::kWarp});
  EXPECT_EQ(fake.worked_on, borrowed);
  stream->synchronize();
  EXPECT_EQ(fake.waited_for, borrowed);
  const std::unique_ptr<Recording> recording = record_a_launch(*stream);
  EXPECT_NE(fake.captured, borrowed);
  EXPECT_EQ(fake.worked_on, fake.captured);
  recording->replay();
  EXPECT_EQ(fake.worked_on, borrowed);
}

TEST_F(SecondGpu, WaitsForABorrowedStreamAtTheEndOnlyIfItHasWorkThere) {
  constexpr uintptr_t kHandle = 0x1000;
  for (const bool has_work : {false, true}) {
    std::unique_ptr<Stream> stream = backend->borrow_stream(kHandle);
    backend->launch(*stream, gpu::CopyJob{}, {1, gpu::kWarp});
    if (!has_work) stream->synchronize();
    fake.waited_for = nullptr;
    stream.reset();
    EXPECT_EQ(fake.waited_for == reinterpret_cast<cudaStream_t>(kHandle), has_work);
  }
}

TEST_F(SecondGpu, RefusesAStreamOfAnotherGpu) {
  fake.stream_device = 0;
  EXPECT_THROW(backend->borrow_stream(0x1000), Error);
}

}  // namespace
}  // namespace sardonyx::cuda
