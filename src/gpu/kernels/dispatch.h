#pragma once

#include "gpu/kernels/attention.h"
#include "gpu/kernels/depthwise.h"
#include "gpu/kernels/map.h"
#include "gpu/kernels/movement.h"
#include "gpu/kernels/reductions.h"
#include "gpu/kernels/resize.h"
#include "gpu/kernels/row_norm.h"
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

template <class T>
struct ActivationKernel {
  SARDONYX_DEVICE static void run(const ActivationJob& job) { run_activation<T>(job); }
};

template <class T>
struct RowNormKernel {
  SARDONYX_DEVICE static void run(const RowNormJob& job) { RowNorm<T>(job).run(); }
};

template <class T, int kWidth, int kStride>
struct DepthwiseKernel {
  SARDONYX_DEVICE static void run(const DepthwiseJob& job) { run_depthwise<T, kWidth, kStride>(job); }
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

/// Calls body(a float of that type).
template <class Body>
void with_float(Type type, const Body& body) {
  if (type == Type::kFloat32) return body(float{});
  type == Type::kFloat16 ? body(Half{}) : body(Brain{});
}

template <class Launch>
void choose_kernel(const ActivationJob& job, const Launch& launch) {
  with_float(job.in.type, [&]<class T>(T) { launch(ActivationKernel<T>{}, job); });
}

template <class Launch>
void choose_kernel(const RowNormJob& job, const Launch& launch) {
  const Type type = job.in.type;
  const bool is_uniform = job.scale.type == type && job.out.type == type &&
                          (!job.bias.data || job.bias.type == type) && job.length % kPack == 0;
  if (!is_uniform) return launch(RowNormKernel<void>{}, job);
  with_float(type, [&]<class T>(T) { launch(RowNormKernel<T>{}, job); });
}

template <class Launch>
void choose_kernel(const DepthwiseJob& job, const Launch& launch) {
  const int64_t width = job.window.kernel[2];
  with_float(job.in.type, [&]<class T>(T) {
    if (job.window.strides[2] == 2)
      return width == 3 ? launch(DepthwiseKernel<T, 3, 2>{}, job) : launch(DepthwiseKernel<T, 5, 2>{}, job);
    if (width == 3) return launch(DepthwiseKernel<T, 3, 1>{}, job);
    width == 5 ? launch(DepthwiseKernel<T, 5, 1>{}, job) : launch(DepthwiseKernel<T, 7, 1>{}, job);
  });
}

template <class Launch>
void choose_kernel(const AttentionJob& job, const Launch& launch) {
  with_float(job.type, [&]<class T>(T) {
    if (job.padded_features == 32) return launch(AttentionKernel<T, 32>{}, job);
    job.padded_features == 64 ? launch(AttentionKernel<T, 64>{}, job)
                              : launch(AttentionKernel<T, 128>{}, job);
  });
}

/// Calls launch(an empty object of the kernel's class, the job in its own type).
template <class Launch>
void dispatch(const Job& job, const Launch& launch) {
  std::visit([&](const auto& given) { choose_kernel(given, launch); }, job);
}

}  // namespace sardonyx::gpu
