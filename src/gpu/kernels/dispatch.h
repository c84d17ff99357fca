#pragma once

#include "gpu/kernels/attention.h"
#include "gpu/kernels/map.h"
#include "gpu/kernels/movement.h"
#include "gpu/kernels/reductions.h"
#include "gpu/kernels/windows.h"

// The kernel for each job. A kernel is a class whose static `run(job)` is what one thread does.
namespace sardonyx::gpu {

template <class Given>
struct PlainKernel {
  SARDONYX_DEVICE static void run(const Given& job) { gpu::run(job); }
};

template <class T>
struct MapKernel {
  SARDONYX_DEVICE static void run(const MapJob& job) { run_map<T>(job); }
};

template <class T, int kFeatures>
struct AttentionKernel {
  SARDONYX_DEVICE static void run(const AttentionJob& job) { AttentionBlock<T, kFeatures>(job).run(); }
};

template <class Given, class Launch>
void choose_kernel(const Given& job, const Launch& launch) {
  launch(PlainKernel<Given>{}, job);
}

template <class Launch>
void choose_kernel(const MapJob& job, const Launch& launch) {
  job.is_integral ? launch(MapKernel<int64_t>{}, job) : launch(MapKernel<float>{}, job);
}

template <class T, class Launch>
void choose_attention(const AttentionJob& job, const Launch& launch) {
  constexpr int kMost = AttentionJob::kMostFeatures;
  job.value_features <= kMost / 2 ? launch(AttentionKernel<T, kMost / 2>{}, job)
                                  : launch(AttentionKernel<T, kMost>{}, job);
}

template <class Launch>
void choose_kernel(const AttentionJob& job, const Launch& launch) {
  if (job.type == Type::kFloat32) return choose_attention<float>(job, launch);
  job.type == Type::kFloat16 ? choose_attention<Half>(job, launch) : choose_attention<Brain>(job, launch);
}

/// Calls launch(an empty object of the kernel's class, the job in its own type).
template <class Launch>
void dispatch(const Job& job, const Launch& launch) {
  std::visit([&](const auto& given) { choose_kernel(given, launch); }, job);
}

}  // namespace sardonyx::gpu
