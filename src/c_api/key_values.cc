#include "c_api/key_values.h"

#include "c_api/table.h"

OrtKeyValuePairs::OrtKeyValuePairs(sardonyx::Config given) : entries(std::move(given)) { update_arrays(); }

void OrtKeyValuePairs::update_arrays() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

namespace sardonyx::c_api {

void add_key_value_functions(Table& table) {
  table.add_plain("CreateKeyValuePairs", [](OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs; });
  table.add_release<OrtKeyValuePairs>("ReleaseKeyValuePairs");
  table.add_plain("AddKeyValuePair", [](OrtKeyValuePairs& pairs, Text key, Text value) {
    if (key.empty()) return;
    pairs.entries[key] = value;
    pairs.update_arrays();
  });
  table.add_plain("RemoveKeyValuePair", [](OrtKeyValuePairs& pairs, Text key) {
    pairs.entries.erase(key);
    pairs.update_arrays();
  });
  table.add_plain("GetKeyValue", [](const OrtKeyValuePairs& pairs, Text key) {
    const auto found = pairs.entries.find(key);
    return found == pairs.entries.end() ? nullptr : found->second.c_str();
  });
  table.add_plain("GetKeyValuePairs", [](const OrtKeyValuePairs& pairs, const char* const*& keys,
                                         const char* const*& values, size_t& count) {
    keys = pairs.keys.data();
    values = pairs.values.data();
    count = pairs.values.size();
  });
}

}  // namespace sardonyx::c_api
