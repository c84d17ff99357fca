#include "gpu/target.h"

#include <algorithm>

namespace sardonyx::gpu {

namespace {

/// Bounds what a model keeps whose shapes never repeat. Plans keep their own routines alive.
constexpr size_t kMostProblems = 4096;

}  // namespace

class Target::Candidate final : public Routine {
 public:
  Candidate(const Target& target, const Problem& problem, size_t rank, std::shared_ptr<const Routine> routine)
      : target_(target), problem_(problem), rank_(rank), routine_(std::move(routine)) {}

  size_t workspace_bytes() const override { return routine_->workspace_bytes(); }
  bool is_last_resort() const override { return routine_->is_last_resort(); }

  void enqueue(Stream& stream, const Arguments& arguments) const override {
    try {
      routine_->enqueue(stream, arguments);
    } catch (const Error& error) {
      throw StepRefused(error, [&target = target_, problem = problem_, rank = rank_, error] {
        target.pass_over(problem, rank, error.what());
      });
    }
  }

 private:
  const Target& target_;
  Problem problem_;
  size_t rank_;
  std::shared_ptr<const Routine> routine_;
};

std::shared_ptr<const Routine> Target::routine(const Problem& problem) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = routines_.find(problem); found != routines_.end()) return found->second;
  if (routines_.size() == kMostProblems) routines_.clear();
  return routines_[problem] = next_candidate(problem);
}

std::optional<Tiling> Target::searched(const Search& key, FunctionRef<std::optional<Tiling>()> search) const {
  const std::lock_guard lock(search_mutex_);
  if (const auto found = searches_.find(key); found != searches_.end()) return found->second;
  if (searches_.size() == kMostProblems) searches_.clear();
  return searches_[key] = search();
}

std::shared_ptr<void> Target::packed(const Wire& constant, Packer pack) const {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<void>& known = packed_[{&constant, pack}];
  std::shared_ptr<void> block = known.lock();
  if (!block) known = block = memory.upload(pack(*constant.constant()));
  return block;
}

std::shared_ptr<const Routine> Target::next_candidate(const Problem& problem) const {
  constexpr size_t kMostWorkspace = size_t{1} << 30;
  // Each costs a new plan, and so many suggest that the library dislikes the problem itself.
  constexpr size_t kMostRefusals = 8;
  const auto refused = refusals_.find(problem);
  // The arena has yet to be allocated, and needs its share of the limit.
  const RoutineLimits limits{.most_workspace = std::min(kMostWorkspace, memory.room() / 4),
                             .passed_over = refused == refusals_.end() ? 0 : refused->second};
  if (limits.passed_over == kMostRefusals) return nullptr;
  try {
    std::shared_ptr<const Routine> offered =
        std::visit([&](const auto& given) { return backend.prepare(given, limits); }, problem);
    if (!offered) return nullptr;
    return std::make_shared<Candidate>(*this, problem, limits.passed_over, std::move(offered));
  } catch (const Error& error) {
    // If the GPU itself is at fault, the next way fails too, and says so.
    activity.note_refusal(error.what());
    return nullptr;
  }
}

void Target::pass_over(const Problem& problem, size_t rank, const std::string& reason) const {
  const std::lock_guard lock(mutex_);
  // Another run may have met the same refusal.
  if (refusals_[problem] != rank) return;
  ++refusals_[problem];
  routines_.erase(problem);
  activity.note_refusal(reason);
}

}  // namespace sardonyx::gpu
