#include "runtime/plan/size_check.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <numeric>
#ifdef __linux__
#include <sys/sysinfo.h>
#endif

#include "base/dtype.h"
#include "base/error.h"
#include "ops/core/op.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

class TooLarge final : public std::bad_alloc {
 public:
  explicit TooLarge(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

double most_bytes() {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
#ifdef __linux__
  if (struct sysinfo system{}; sysinfo(&system) == 0)
    bytes += static_cast<double>(system.totalswap) * system.mem_unit;
#endif
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      bytes = std::min(bytes, static_cast<double>(limit.rlim_cur));
  }
  return bytes;
}

// Spares the usual sizes the system calls.
constexpr double kSurelyPossible = 1 << 27;

bool can_exist(double bytes) { return bytes <= kSurelyPossible || bytes <= most_bytes(); }

void check_can_exist(const Node& node, double bytes) {
  if (can_exist(bytes)) return;
  throw TooLarge(
      format_text("A result of the node '{}' would take {:.1f} GB, but the process can have only {:.1f} GB",
                  origins_of(node).front(), bytes / 1e9, most_bytes() / 1e9));
}

/// A short string lies within its element.
size_t bytes_outside(const std::string& text) {
  return text.size() > std::string().capacity() ? text.size() : 0;
}

bool is_text(const Value* value) {
  return value && value->is_tensor() && value->tensor().dtype() == DType::kString;
}

/// Whether each string of an input is in the result equally often.
bool repeats_evenly(const Node& node) {
  return node.is("Tile") || node.is("Expand") || node.is("StringConcat");
}

bool picks_strings(const Node& node) {
  constexpr std::array kNames{"Concat", "Gather", "GatherElements", "GatherND",
                              "OneHot", "Pad",    "Resize",         "Where"};
  return std::ranges::any_of(kNames, [&](const char* name) { return node.is(name); });
}

/// Runs the node on the strings' sizes, in place of the strings.
double picked_bytes(const Node& node, std::span<const Value* const> inputs) {
  std::vector<Value> sizes(inputs.size());
  std::vector<const Value*> arguments(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_text(inputs[i])) continue;
    Tensor numbers(DType::kInt64, inputs[i]->tensor().shape());
    std::ranges::transform(inputs[i]->tensor().values<std::string>(), numbers.data<int64_t>(), bytes_outside);
    arguments[i] = &(sizes[i] = numbers);
  }
  const Tensor picked = evaluate(*node.op, arguments, 1).front().tensor();
  return std::accumulate(picked.data<int64_t>(), picked.data<int64_t>() + picked.size(), 0.0);
}

}  // namespace

void check_results_can_exist(const Node& node, std::span<const Fact> results) {
  if (node.op->is_view()) return;
  for (const Fact& result : results) {
    if (!result.is_sized()) continue;
    auto bytes = static_cast<double>(element_size(result.dtype));
    for (const Dim& length : *result.shape) bytes *= static_cast<double>(length.value());
    check_can_exist(node, bytes);
  }
}

void check_text_can_exist(const Node& node, std::span<const Value* const> inputs, const Shape& shape) {
  // Picking a few strings must not cost a pass over a large table.
  constexpr int64_t kMostInputsPerResult = 16;
  const int64_t count = element_count(shape);
  if (count == 0 || !(repeats_evenly(node) || picks_strings(node))) return;
  double longest = 0;
  double sum_of_means = 0;
  for (const Value* input : inputs) {
    if (!is_text(input)) continue;
    const Tensor& strings = input->tensor();
    if (strings.size() / kMostInputsPerResult > count) return;
    for (const std::string& text : strings.values<std::string>()) {
      const auto bytes = static_cast<double>(bytes_outside(text));
      longest = std::max(longest, bytes);
      sum_of_means += bytes / static_cast<double>(strings.size());
    }
  }
  const auto with = [&](double mean) { return static_cast<double>(count) * (sizeof(std::string) + mean); };
  if (repeats_evenly(node)) return check_can_exist(node, with(sum_of_means));
  if (!can_exist(with(longest))) check_can_exist(node, with(0) + picked_bytes(node, inputs));
}

}  // namespace sardonyx
