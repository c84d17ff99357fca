// What a model says about itself.
#include "c_api/memory.h"
#include "c_api/session.h"
#include "c_api/table.h"

struct OrtModelMetadata : sardonyx::ModelMetadata {};

namespace sardonyx::c_api {
namespace {

template <std::string ModelMetadata::* kField>
void add_field(Table& table, const char* name) {
  table.add(name, [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = hand_over(allocator, metadata.*kField);
  });
}

}  // namespace

void add_metadata_functions(Table& table) {
  table.add("SessionGetModelMetadata", [](const OrtSession& given, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{given.session.metadata()};
  });
  table.add_release<OrtModelMetadata>("ReleaseModelMetadata");
  add_field<&ModelMetadata::producer_name>(table, "ModelMetadataGetProducerName");
  add_field<&ModelMetadata::graph_name>(table, "ModelMetadataGetGraphName");
  add_field<&ModelMetadata::domain>(table, "ModelMetadataGetDomain");
  add_field<&ModelMetadata::description>(table, "ModelMetadataGetDescription");
  add_field<&ModelMetadata::graph_description>(table, "ModelMetadataGetGraphDescription");
  table.add("ModelMetadataGetVersion",
            [](const OrtModelMetadata& metadata, int64_t& out) { out = metadata.version; });
  table.add("ModelMetadataLookupCustomMetadataMap",
            [](const OrtModelMetadata& metadata, OrtAllocator& allocator, Text key, char*& out) {
              const auto found = metadata.custom.find(key);
              out = found == metadata.custom.end() ? nullptr : hand_over(allocator, found->second);
            });
  table.add("ModelMetadataGetCustomMetadataMapKeys",
            [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& out, int64_t& count) {
              std::vector<std::string> keys;
              for (const auto& [key, value] : metadata.custom) keys.push_back(key);
              out = hand_over(allocator, keys);
              count = std::ssize(keys);
            });
}

}  // namespace sardonyx::c_api
