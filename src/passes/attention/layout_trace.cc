#include "passes/attention/layout_trace.h"

#include <algorithm>

#include "passes/core/views.h"

namespace sardonyx {
namespace {

constexpr int64_t kHead = 1;

}  // namespace

LayoutTrace::LayoutTrace(const Dims& shape, const FusedAttention::Layout& layout)
    : first_head_(layout.first_head), head_count_(layout.head_count) {
  const Ints roles = inverse_permutation(layout.axes);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) runs_.push_back({roles[axis], shape[axis], 1});
  }
}

bool LayoutTrace::transpose(const Dims& shape, const Ints& perm) {
  const std::optional<std::vector<Runs>> groups = divide(shape);
  if (groups) join(permuted(*groups, perm));
  return groups.has_value();
}

bool LayoutTrace::widen(const Dims& shape, size_t axis, int64_t first, int64_t length) {
  std::optional<std::vector<Runs>> groups = divide(shape);
  const Dim heads = stored_heads();
  if (!groups || !heads.is_known() || !shape[axis].is_known()) return false;
  // What lies around the operand becomes more heads, so the axis must start with the heads' outermost run.
  Runs& group = (*groups)[axis];
  const bool has_heads =
      !group.empty() && group[0].axis == kHead && group[0].length * group[0].weight == heads;
  if (!has_heads) group.insert(group.begin(), {kHead, 1, heads});
  Run& outer = group.front();
  const std::optional<Dim> step = exact_quotient(shape[axis], outer.length);
  if (!step || *step == 0 || first % step->value() != 0 || length % step->value() != 0) return false;
  first_head_ += (outer.weight * (first / step->value())).value();
  head_count_ = head_count_.value_or(heads.value());
  outer.length = length / step->value();
  join(*groups);
  return true;
}

bool LayoutTrace::unrepeat(const Dims& shape, size_t axis) {
  std::optional<std::vector<Runs>> groups = divide(shape);
  if (!groups || head_count_ || (*groups)[axis].size() != 1) return false;
  // Only consecutive heads can share one.
  const Run repeats = std::exchange((*groups)[axis], {}).front();
  if (repeats.axis != kHead || repeats.weight != 1 || repeats.length == 0) return false;
  join(*groups);
  for (Run& run : runs_) {
    if (run.axis == kHead) run.weight = floor_div(run.weight, repeats.length);
  }
  return true;
}

std::optional<LayoutTrace::Placement> LayoutTrace::placement() const {
  Ints roles;
  Dims shape;
  for (size_t i = 0; i < runs_.size(); ++i) {
    const Run& run = runs_[i];
    if (i > 0 && runs_[i - 1].axis == run.axis && runs_[i - 1].weight == run.weight * run.length) {
      shape.back() = shape.back() * run.length;
      continue;
    }
    if (std::ranges::count(roles, run.axis) != 0) return std::nullopt;
    roles.push_back(run.axis);
    shape.push_back(run.length);
  }
  // An axis of length 1 could be anywhere. It goes where a projection would put it.
  std::ptrdiff_t next = 0;
  for (const int64_t role : {0, 2, 1, 3}) {
    if (std::ranges::count(roles, role) == 0) {
      roles.insert(roles.begin() + next, role);
      shape.insert(shape.begin() + next, 1);
    }
    next = std::ranges::find(roles, role) - roles.begin() + 1;
  }
  return Placement{shape, {inverse_permutation(roles), first_head_, head_count_}};
}

std::optional<std::vector<LayoutTrace::Runs>> LayoutTrace::divide(const Dims& shape) const {
  std::vector<Runs> groups;
  Runs rest(runs_.rbegin(), runs_.rend());
  for (Dim missing : shape) {
    Runs& group = groups.emplace_back();
    while (missing != 1) {
      if (rest.empty()) return std::nullopt;
      Run& run = rest.back();
      if (const std::optional<Dim> still_missing = exact_quotient(missing, run.length)) {
        missing = *still_missing;
        group.push_back(run);
        rest.pop_back();
      } else if (const std::optional<Dim> inner = exact_quotient(run.length, missing)) {
        group.push_back({run.axis, std::exchange(missing, 1), run.weight * *inner});
        run.length = *inner;
      } else {
        return std::nullopt;
      }
    }
  }
  return rest.empty() ? std::optional(groups) : std::nullopt;
}

void LayoutTrace::join(const std::vector<Runs>& groups) {
  runs_.clear();
  for (const Runs& group : groups)
    std::ranges::copy_if(group, std::back_inserter(runs_), [](const Run& run) { return run.length != 1; });
}

Dim LayoutTrace::stored_heads() const {
  Dim heads = 1;
  for (const Run& run : runs_) {
    if (run.axis == kHead) heads = heads * run.length;
  }
  return heads;
}

}  // namespace sardonyx
