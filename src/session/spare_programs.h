#pragma once

#include <array>
#include <functional>
#include <memory>

#include "base/function_ref.h"
#include "base/platform/mutex.h"
#include "runtime/program.h"

namespace sardonyx {

/// Which of a model's programs a run needs.
struct ProgramKind {
  /// Whether the overridable initializers are inputs. As constants they are folded and packed like any
  /// weight.
  bool takes_overrides = false;
  /// Whether shape rules may make assumptions.
  bool assumes = true;
};

/// The programs that few runs need. Each is made on first use.
class SparePrograms {
 public:
  /// Gives the model's graph, bound and with all its inputs.
  using GraphSource = std::function<Graph()>;
  using Maker = FunctionRef<std::unique_ptr<const Program>(Graph, ProgramKind)>;

  explicit SparePrograms(GraphSource source) : source_(std::move(source)) {}

  const Program& find_or_make(ProgramKind kind, Maker make);
  /// Makes the only program that will be asked for, and lets go of the source.
  void make_only(ProgramKind kind, Maker make);
  void release_memory();

 private:
  GraphSource source_;
  Mutex mutex_;
  std::array<std::unique_ptr<const Program>, 4> programs_;
};

}  // namespace sardonyx
