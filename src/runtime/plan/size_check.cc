#include "runtime/plan/size_check.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#ifdef __linux__
#include <sys/sysinfo.h>
#endif

#include "base/dtype.h"
#include "base/error.h"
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

}  // namespace

void check_results_can_exist(const Node& node, std::span<const Fact> results) {
  // Spares the usual sizes the system calls.
  constexpr double kSurelyPossible = 1 << 27;
  if (node.op->is_view()) return;
  for (const Fact& result : results) {
    if (!result.is_sized()) continue;
    auto bytes = static_cast<double>(element_size(result.dtype));
    for (const Dim& length : *result.shape) bytes *= static_cast<double>(length.value());
    if (bytes <= kSurelyPossible || bytes <= most_bytes()) continue;
    throw TooLarge(
        format_text("A result of the node '{}' would take {:.1f} GB, but the process can have only {:.1f} GB",
                    origins_of(node).front(), bytes / 1e9, most_bytes() / 1e9));
  }
}

}  // namespace sardonyx
