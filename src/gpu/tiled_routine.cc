#include "gpu/tiled_routine.h"

#include <algorithm>
#include <cmath>

#include "gpu/chain.h"

namespace sardonyx::gpu {
namespace {

TiledJob::Axis axis_of(const ConvProblem& problem, int axis) {
  return {.input = static_cast<int>(problem.input[axis]),
          .stride = static_cast<int>(problem.strides[axis]),
          .dilation = static_cast<int>(problem.dilations[axis]),
          .padding = static_cast<int>(problem.pads_begin[axis]),
          .output = problem.output[axis]};
}

TiledJob job_of(const TiledLayer& layer, Tiling tiling) {
  const ConvProblem& problem = layer.problem;
  const ProductSize size(problem);
  const TiledJob::Tile& tile = TiledJob::kTiles[tiling.tile];
  return {.x = {.type = problem.type},
          .y = {.type = problem.type},
          .activation = layer.activation,
          .rows = static_cast<int>(size.rows),
          .columns = static_cast<int>(size.columns),
          .depth = static_cast<int>(size.depth),
          .channels = problem.channels,
          .window_width = problem.kernel[1],
          .down = axis_of(problem, 0),
          .across = axis_of(problem, 1),
          .tile = tiling.tile,
          .tiles_down = ceil_div(size.rows, tile.rows),
          .tiles_across = ceil_div(size.columns, tile.columns),
          .parts = tiling.parts,
          .part_steps = static_cast<int>(ceil_div(ceil_div(size.depth, TiledJob::kStep), tiling.parts))};
}

/// As TiledBlock lays it out: the stages, and later the sums in their place.
int shared_bytes_of(const TiledJob& job) {
  const TiledJob::Tile& tile = TiledJob::kTiles[job.tile];
  const int stages = std::min(tile.stages, job.part_steps) * (tile.rows + tile.columns) * TiledJob::kStep * 2;
  return std::max(stages, tile.rows * (tile.columns + TiledJob::kPadding) * 4);
}

class TiledRoutine final : public Routine {
 public:
  TiledRoutine(Backend& backend, const TiledLayer& layer, Tiling tiling)
      : backend_(backend), finish_(layer.problem.finish), job_(job_of(layer, tiling)) {}

  size_t workspace_bytes() const override {
    return job_.parts == 1 ? 0 : sizeof(float) * job_.parts * job_.rows * job_.columns;
  }
  bool is_last_resort() const override { return false; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    TiledJob job = job_;
    job.x.data = const_cast<void*>(arguments.x);
    job.weights.data = const_cast<void*>(arguments.weights);
    job.bias.data = finish_.has_bias ? const_cast<void*>(arguments.bias) : nullptr;
    job.addend.data = finish_.has_addend ? const_cast<void*>(arguments.addend) : nullptr;
    job.y.data = arguments.y;
    job.partial_sums = static_cast<float*>(arguments.workspace);
    const int64_t blocks = job.tiles_down.value * job.tiles_across.value * job.parts;
    backend_.launch(stream, job, in_blocks(blocks, TiledJob::kThreads, shared_bytes_of(job)));
    if (job.parts == 1) return;
    job.adds_parts = true;
    // Small blocks spread a small result over more of the GPU.
    constexpr int kThreads = 2 * kWarp;
    backend_.launch(stream, job, in_blocks(ceil_div(job.rows * job.columns / kPack, kThreads), kThreads, 0));
  }

 private:
  Backend& backend_;
  Finish finish_;
  TiledJob job_;
};

/// The library's way, for timing.
class ThenActivation final : public Routine {
 public:
  ThenActivation(Backend& backend, const TiledLayer& layer, std::shared_ptr<const Routine> sums)
      : backend_(backend), sums_(std::move(sums)) {
    const ProductSize size(layer.problem);
    const Memory memory{.type = layer.problem.type};
    job_ = activation_job(memory, memory, layer.activation, size.rows * size.columns / kPack);
  }

  size_t workspace_bytes() const override { return sums_->workspace_bytes(); }
  bool is_last_resort() const override { return false; }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    sums_->enqueue(stream, arguments);
    ActivationJob job = job_;
    job.in.data = job.out.data = arguments.y;
    backend_.launch(stream, job, shape_of(job));
  }

 private:
  Backend& backend_;
  std::shared_ptr<const Routine> sums_;
  ActivationJob job_;
};

/// Nothing if the library is the fastest, or if nothing could be timed.
std::optional<Tiling> search(const Target& target, const TiledLayer& layer,
                             const std::vector<Tiling>& tilings, std::shared_ptr<const Routine> library) {
  Routines candidates;
  for (const Tiling tiling : tilings)
    candidates.push_back(std::make_shared<TiledRoutine>(target.backend, layer, tiling));
  if (library && layer.spares_pass)
    library = std::make_shared<ThenActivation>(target.backend, layer, std::move(library));
  if (library) candidates.push_back(std::move(library));
  const std::vector<double> seconds = target.backend.time(candidates, layer.problem);
  const size_t fastest = std::ranges::min_element(seconds) - seconds.begin();
  const bool is_ours = fastest < tilings.size() && std::isfinite(seconds[fastest]);
  return is_ours ? std::optional(tilings[fastest]) : std::nullopt;
}

std::optional<Tiling> choose_tiling(const Target& target, const TiledLayer& layer) {
  const std::vector<Tiling> tilings = tilings_of(layer.problem, target.features);
  if (!target.options.searches &&
      promises_to_beat_library(layer.problem, tilings.front(), layer.spares_pass, target.features))
    return tilings.front();
  const std::shared_ptr<const Routine> library = layer.library();
  if (!target.options.searches) return is_good(library) ? std::nullopt : std::optional(tilings.front());
  const std::optional<Tiling> fastest =
      target.searched({layer.problem, layer.activation.opcode, layer.spares_pass},
                      [&] { return search(target, layer, tilings, library); });
  // The library may have refused its routine since the search.
  return fastest || library ? fastest : tilings.front();
}

}  // namespace

std::shared_ptr<const Routine> tiled_routine(const Target& target, const TiledLayer& layer) {
  const std::optional<Tiling> tiling = choose_tiling(target, layer);
  return tiling ? std::make_shared<TiledRoutine>(target.backend, layer, *tiling) : nullptr;
}

}  // namespace sardonyx::gpu
