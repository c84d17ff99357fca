#pragma once

#include <iterator>

#include "gpu/kernels/attention.h"
#include "gpu/kernels/depthwise.h"
#include "gpu/kernels/map.h"
#include "gpu/kernels/movement.h"
#include "gpu/kernels/reductions.h"
#include "gpu/kernels/resize.h"
#include "gpu/kernels/row_norm.h"
#include "gpu/kernels/straight.h"
#include "gpu/kernels/tiled.h"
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
struct StraightKernel {
  SARDONYX_DEVICE static void run(const StraightJob& job) { run_straight<T>(job); }
};

template <class Unit>
struct TransposeKernel {
  SARDONYX_DEVICE static void run(const TransposeJob& job) { run_transpose<Unit>(job); }
};

/// For the jobs that are read in packs where their lengths allow it, and otherwise in elements.
template <class T, bool kIsPacked>
struct PackingKernel {
  static constexpr int kCount = kIsPacked ? kPack : 1;

  SARDONYX_DEVICE static void run(const SoftmaxJob& job) { run_softmax<T, kIsPacked>(job); }
  SARDONYX_DEVICE static void run(const GroupNormJob& job) {
    job.measures ? measure_groups<T, kIsPacked>(job) : normalize_planes<T, kIsPacked>(job);
  }
  SARDONYX_DEVICE static void run(const ReduceJob& job) { run_reduce<T, kCount>(job); }
  SARDONYX_DEVICE static void run(const PoolJob& job) { run_plain_pool<T, kCount>(job); }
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

/// It calls await_earlier_kernels() itself, when it has done what it can without their results.
template <class T, int kTile, bool kIsPacked>
struct TiledKernel {
  SARDONYX_DEVICE static void run(const TiledJob& job) { TiledBlock<T, kTile, kIsPacked>(job).run(); }
};

template <class T>
struct PartsKernel {
  SARDONYX_DEVICE static void run(const TiledJob& job) { add_parts<T>(job); }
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
void choose_kernel(const StraightJob& job, const Launch& launch) {
  with_float(job.in.type, [&]<class T>(T) { launch(StraightKernel<T>{}, job); });
}

template <class Launch>
void choose_kernel(const TransposeJob& job, const Launch& launch) {
  if (job.unit == 1) return launch(TransposeKernel<uint8_t>{}, job);
  if (job.unit == 2) return launch(TransposeKernel<uint16_t>{}, job);
  job.unit == 4 ? launch(TransposeKernel<uint32_t>{}, job) : launch(TransposeKernel<uint64_t>{}, job);
}

template <class Given, class Launch>
void choose_packing(const Given& job, bool is_packed, const Launch& launch) {
  with_float(job.in.type, [&]<class T>(T) {
    is_packed ? launch(PackingKernel<T, true>{}, job) : launch(PackingKernel<T, false>{}, job);
  });
}

template <class Launch>
void choose_kernel(const SoftmaxJob& job, const Launch& launch) {
  choose_packing(job, job.lines.is_packed, launch);
}

template <class Launch>
void choose_kernel(const GroupNormJob& job, const Launch& launch) {
  choose_packing(job, (job.measures ? job.groups : job.planes).is_packed, launch);
}

template <class Launch>
void choose_kernel(const ReduceJob& job, const Launch& launch) {
  choose_packing(job, job.packing != ReduceJob::Packing::kNone, launch);
}

template <class Launch>
void choose_kernel(const PoolJob& job, const Launch& launch) {
  job.is_plain ? choose_packing(job, job.is_packed, launch) : launch(PlainKernel<PoolJob>{}, job);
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

template <class T, int kTile = 0, class Launch>
void choose_tile(const TiledJob& job, const Launch& launch) {
  if constexpr (kTile < std::ssize(TiledJob::kTiles)) {
    job.tile == kTile ? launch(TiledKernel<T, kTile, true>{}, job) : choose_tile<T, kTile + 1>(job, launch);
  }
}

template <class Launch>
void choose_kernel(const TiledJob& job, const Launch& launch) {
  const auto with_type = [&]<class T>(T) {
    if (job.adds_parts) return launch(PartsKernel<T>{}, job);
    job.channels.value % kPack == 0 ? choose_tile<T>(job, launch) : launch(TiledKernel<T, 0, false>{}, job);
  };
  job.x.type == Type::kFloat16 ? with_type(Half{}) : with_type(Brain{});
}

/// Calls launch(an empty object of the kernel's class, the job in its own type).
template <class Launch>
void dispatch(const Job& job, const Launch& launch) {
  std::visit([&](const auto& given) { choose_kernel(given, launch); }, job);
}

}  // namespace sardonyx::gpu
