#include "session/spare_programs.h"

#include <mutex>
#include <utility>

namespace sardonyx {
namespace {

size_t index_of(ProgramKind kind) { return (kind.takes_overrides ? 2 : 0) + (kind.assumes ? 1 : 0); }

}  // namespace

const Program& SparePrograms::find_or_make(ProgramKind kind, Maker make) {
  std::unique_ptr<const Program>& program = programs_[index_of(kind)];
  if (const std::scoped_lock lock(mutex_); program) return *program;
  // The source may call Python, which could be waiting in fork() for the lock.
  Graph graph = source_();
  const std::scoped_lock lock(mutex_);
  if (!program) program = make(std::move(graph), kind);
  return *program;
}

void SparePrograms::make_only(ProgramKind kind, Maker make) {
  programs_[index_of(kind)] = make(std::exchange(source_, nullptr)(), kind);
}

void SparePrograms::release_memory() {
  const std::scoped_lock lock(mutex_);
  for (const auto& program : programs_) {
    if (program) program->release_memory();
  }
}

}  // namespace sardonyx
