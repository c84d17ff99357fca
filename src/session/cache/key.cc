#include "session/cache/key.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "cpu/cpu_provider.h"
#include "cpu/product/gemm.h"

namespace sardonyx {
namespace {

#ifdef __SANITIZE_ADDRESS__
// The sanitizer puts gaps between the tables, which must not be read.
constexpr unsigned kSegmentFlags = PF_R | PF_X;
#else
constexpr unsigned kSegmentFlags = PF_R;
#endif

/// A version number would miss a rebuild, so this takes the very instructions and tables of the library.
void add_engine(Digest& digest) {
  using Segments = std::vector<std::span<const std::byte>>;
  const auto find_segments = [](dl_phdr_info* object, size_t /*size*/, void* found) {
    const auto own = reinterpret_cast<uintptr_t>(&add_engine);
    Segments segments;
    bool is_engine = false;
    for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & (kSegmentFlags | PF_W)) != kSegmentFlags) continue;
      const uintptr_t start = object->dlpi_addr + header.p_vaddr;
      is_engine |= own - start < header.p_filesz;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      segments.emplace_back(reinterpret_cast<const std::byte*>(start), header.p_filesz);
    }
    if (is_engine) *static_cast<Segments*>(found) = std::move(segments);
    return is_engine ? 1 : 0;
  };
  Segments segments;
  dl_iterate_phdr(find_segments, &segments);
  require(!segments.empty(), "this build of the engine cannot be told from others");
  for (const std::span<const std::byte> segment : segments) digest.add(segment);
}

/// Any of ours may steer loading, also those that are yet to come.
void add_environment(Digest& digest) {
  std::set<std::string_view> settings;
  for (char** entry = environ; entry && *entry; ++entry) {
    const std::string_view setting = *entry;
    if (setting.starts_with("SARDONYX_") && !setting.starts_with("SARDONYX_CACHE_")) settings.insert(setting);
  }
  for (const std::string_view setting : settings) digest.add(setting);
}

template <class Map>
void add_settings(Digest& digest, const Map& settings) {
  digest.add(std::to_string(settings.size()));
  for (const auto& [name, value] : settings) {
    digest.add(name);
    digest.add(format_text("{}", value));
  }
}

void add_initializer(Digest& digest, const std::string& name, const Tensor& tensor) {
  digest.add(format_text("{}{} {}", tensor.dtype(), tensor.shape(), name));
  require(tensor.device() == kHost, "the initializer '{}' is on a GPU", name);
  if (tensor.dtype() != DType::kString) return digest.add(std::span(tensor.bytes(), tensor.byte_size()));
  for (const std::string& text : tensor.values<std::string>()) digest.add(text);
}

}  // namespace

void add_circumstances(Digest& digest, const SessionOptions& options, const ProviderChoice& cpu) {
  add_engine(digest);
  digest.add(format_text("{} of {}, with {} bytes of cache", default_isa(), join(isa_variants(), " "),
                         cpu::l2_cache_bytes()));
  add_environment(digest);
  digest.add(format_text("level {}, {} and {} exposed, {} custom, {} initializers",
                         static_cast<int>(options.optimization), options.exposes_all_values,
                         options.exposed_values.size(), options.custom_operators.size(),
                         options.initializers.size()));
  for (const std::string& name : options.exposed_values) digest.add(name);
  for (const CustomOperator& custom : options.custom_operators)
    digest.add(custom.domain + " " + custom.op_type);
  for (const auto& [name, tensor] : options.initializers) add_initializer(digest, name, tensor);
  add_settings(digest, cpu.options);
  add_settings(digest, options.dimension_overrides);
  add_settings(digest, options.denotation_overrides);
  Config config = options.config;
  std::erase_if(config, [](const auto& entry) {
    return entry.first == kCacheFolderKey || entry.first == kCacheMegabytesKey ||
           entry.first == kSliceMegabytesKey;
  });
  add_settings(digest, config);
}

}  // namespace sardonyx
