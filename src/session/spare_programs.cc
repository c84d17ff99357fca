#include "session/spare_programs.h"

#include <mutex>

namespace sardonyx {

const Program& SparePrograms::find_or_make(ProgramKind kind, Maker make) {
  std::unique_ptr<const Program>& program =
      programs_[(kind.takes_overrides ? 2 : 0) + (kind.assumes ? 1 : 0)];
  if (const std::scoped_lock lock(mutex_); program) return *program;
  // The source may call Python, which could be waiting in fork() for the lock.
  Graph graph = source_();
  const std::scoped_lock lock(mutex_);
  if (!program) program = make(std::move(graph), kind);
  return *program;
}

void SparePrograms::release_memory() {
  const std::scoped_lock lock(mutex_);
  for (const auto& program : programs_) {
    if (program) program->release_memory();
  }
}

}  // namespace sardonyx
