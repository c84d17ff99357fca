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
    if (shape[axis] != 1) segments_.push_back({roles[axis], shape[axis], 1});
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
  // What lies around the operand becomes more heads, so the axis must start with the heads' outermost
  // segment.
  Runs& group = (*groups)[axis];
  const bool has_heads =
      !group.empty() && group[0].axis == kHead && group[0].length * group[0].weight == heads;
  if (!has_heads) group.insert(group.begin(), {kHead, 1, heads});
  Segment& outer = group.front();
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
  const Segment repeats = std::exchange((*groups)[axis], {}).front();
  if (repeats.axis != kHead || repeats.weight != 1 || repeats.length == 0) return false;
  join(*groups);
  for (Segment& segment : segments_) {
    if (segment.axis == kHead) segment.weight = floor_div(segment.weight, repeats.length);
  }
  return true;
}

std::optional<LayoutTrace::Placement> LayoutTrace::placement() const {
  Ints roles;
  Dims shape;
  for (size_t i = 0; i < segments_.size(); ++i) {
    const Segment& segment = segments_[i];
    if (i > 0 && segments_[i - 1].axis == segment.axis &&
        segments_[i - 1].weight == segment.weight * segment.length) {
      shape.back() = shape.back() * segment.length;
      continue;
    }
    if (std::ranges::count(roles, segment.axis) != 0) return std::nullopt;
    roles.push_back(segment.axis);
    shape.push_back(segment.length);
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
  Runs rest(segments_.rbegin(), segments_.rend());
  for (Dim missing : shape) {
    Runs& group = groups.emplace_back();
    while (missing != 1) {
      if (rest.empty()) return std::nullopt;
      Segment& segment = rest.back();
      if (const std::optional<Dim> still_missing = exact_quotient(missing, segment.length)) {
        missing = *still_missing;
        group.push_back(segment);
        rest.pop_back();
      } else if (const std::optional<Dim> inner = exact_quotient(segment.length, missing)) {
        group.push_back({segment.axis, std::exchange(missing, 1), segment.weight * *inner});
        segment.length = *inner;
      } else {
        return std::nullopt;
      }
    }
  }
  return rest.empty() ? std::optional(groups) : std::nullopt;
}

void LayoutTrace::join(const std::vector<Runs>& groups) {
  segments_.clear();
  for (const Runs& group : groups)
    std::ranges::copy_if(group, std::back_inserter(segments_),
                         [](const Segment& segment) { return segment.length != 1; });
}

Dim LayoutTrace::stored_heads() const {
  Dim heads = 1;
  for (const Segment& segment : segments_) {
    if (segment.axis == kHead) heads = heads * segment.length;
  }
  return heads;
}

}  // namespace sardonyx
