#include <cstdlib>

#include "client.h"

namespace {

/// Counts the blocks that it has out.
struct CountingAllocator : OrtAllocator {
  CountingAllocator() : OrtAllocator{1} {
    Alloc = [](OrtAllocator* self, size_t size) {
      ++static_cast<CountingAllocator*>(self)->blocks;
      return std::malloc(size);
    };
    Free = [](OrtAllocator* self, void* memory) {
      --static_cast<CountingAllocator*>(self)->blocks;
      std::free(memory);
    };
    Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return host(); };
  }
  int blocks = 0;
};

Ort::Value uninitialized(const Lengths& shape, int type) {
  return Ort::Value::CreateTensor(allocator(), shape.data(), shape.size(),
                                  static_cast<ONNXTensorElementDataType>(type));
}

template <class... Values>
Ort::Value sequence(Values... values) {
  std::vector<Ort::Value> items;
  (items.push_back(std::move(values)), ...);
  return Ort::Value::CreateSequence(items);
}

void observe_memory() {
  observe("status", [] {
    const Ort::Status status("the text", ORT_NO_MODEL);
    return words(status.GetErrorCode(), status.GetErrorMessage());
  });
  observe("default allocator", [] {
    Ort::AllocatorWithDefaultOptions plain;
    const auto block = plain.GetAllocation(100);
    return words(describe(plain.GetInfo()), plain.GetInfo().GetAllocatorType(), plain.Alloc(0) == nullptr,
                 reinterpret_cast<uintptr_t>(const_cast<Ort::MemoryAllocation&>(block).get()) % 64);
  });
  for (const char* name : {"Cpu", "Cuda", "CudaPinned", "Moon"})
    observe(words("memory", name), [&] {
      return describe(Ort::MemoryInfo(name, OrtDeviceAllocator, 1, OrtMemTypeDefault).GetConst());
    });
  observe("memories compared", [] {
    return words(host() == Ort::MemoryInfo("Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault),
                 host() == Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                 host() == Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault));
  });
  observe("own allocator", [] {
    CountingAllocator counting;
    const Lengths shape{2, 3};
    Ort::Value value = Ort::Value::CreateTensor<float>(&counting, shape.data(), 2);
    const int held = counting.blocks;
    value = Ort::Value::CreateTensor(&counting, counting.Alloc(&counting, 24), 24, shape.data(), 2,
                                     ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    const int adopted = counting.blocks;
    value = Ort::Value(nullptr);
    return words(held, adopted, counting.blocks);
  });
  observe("key-value pairs", [] {
    Ort::KeyValuePairs pairs;
    for (const char* key : {"b", "a", "c", "a"}) pairs.Add(key, key);
    pairs.Remove("c");
    std::vector<const char*> keys, values;
    pairs.GetKeyValuePairs(keys, values);
    return words(listed(keys), listed(values), pairs.GetValue("b"), pairs.GetValue("c") == nullptr);
  });
}

void observe_tensors() {
  for (const int type :
       {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 99})
    observe(words("size of type", type),
            [&] { return words(uninitialized({3, 3}, type).GetTensorSizeInBytes()); });
  observe("scalar", [] { return describe(tensor<float>({}, {7})); });
  observe("empty tensor", [] { return describe(tensor<float>({0, 3}, {})); });
  observe("negative length", [] { return describe(uninitialized({2, -1}, 1)); });
  for (const size_t count : {5, 6, 7}) {
    observe(words("borrowed", count), [&] {
      float data[7]{1, 2, 3, 4, 5, 6, 7};
      const Lengths shape{2, 3};
      Ort::Value value = Ort::Value::CreateTensor(host(), data, count, shape.data(), 2);
      value.At<float>({1, 0}) = 9;
      return words(describe(value), value.GetTensorData<float>() == data, data[3],
                   describe(value.GetTensorMemoryInfo()));
    });
  }
  observe("element outside", [] { return words(tensor<float>({2}, {1, 2}).At<float>({2})); });
  observe("element of another rank", [] { return words(tensor<float>({2}, {1, 2}).At<float>({0, 0})); });
  observe("type made by hand", [] {
    const std::vector<std::string> names{"n", ""};
    const Ort::TensorTypeAndShapeInfo info(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, {-1, 4}, &names);
    return words(info.GetElementType(), listed(info.GetShape()), listed(info.GetSymbolicDimensions()));
  });
}

void observe_strings() {
  observe("strings", [] {
    Ort::Value value = strings({"a", "", "a text that is too long to lie inside its string"});
    value.FillStringTensorElement("née", 1);
    std::copy_n("xy", 2, value.GetResizedStringTensorElementBuffer(0, 2));
    std::string joined(value.GetStringTensorDataLength(), '?');
    std::vector<size_t> offsets(3);
    value.GetStringTensorContent(joined.data(), joined.size(), offsets.data(), 3);
    return words(describe(value), joined, listed(offsets));
  });
  char buffer[8];
  size_t offsets[2];
  const char* text = "a";
  const OrtApi& api = Ort::GetApi();
  observe("string outside", [] { return strings({"a"}).GetStringTensorElement(1); });
  observe("too few strings", [&] { return checked(api.FillStringTensor(strings({"a", "b"}), &text, 1)); });
  observe("small buffer for strings",
          [&] { return checked(api.GetStringTensorContent(strings({"abc", "d"}), buffer, 3, offsets, 2)); });
  observe("too few offsets",
          [&] { return checked(api.GetStringTensorContent(strings({"abc", "d"}), buffer, 8, offsets, 1)); });
  observe("small buffer for a string",
          [&] { return checked(api.GetStringTensorElement(strings({"abc"}), 2, 0, buffer)); });
  observe("strings of numbers", [] { return words(tensor<float>({1}, {1}).GetStringTensorDataLength()); });
  observe("bytes of strings", [] { return words(strings({"a"}).GetTensorSizeInBytes()); });
}

void observe_containers() {
  const auto floats = [] { return tensor<float>({3}, {1, 2, 3}); };
  observe("sequence", [&] { return describe(sequence(floats(), tensor<float>({}, {4}))); });
  observe("sequence of strings", [] { return describe(sequence(strings({"a", "b"}))); });
  observe("mixed sequence", [&] { return describe(sequence(floats(), tensor<int64_t>({}, {4}))); });
  observe("item outside", [&] { return describe(sequence(floats()).GetValue(1, allocator())); });
  observe("parts of a tensor", [&] { return words(floats().GetCount()); });
  observe("map", [&] { return describe(Ort::Value::CreateMap(strings({"b", "a", "b"}), floats())); });
  observe("sequence of maps", [&] {
    return describe(sequence(Ort::Value::CreateMap(tensor<int64_t>({3}, {5, -1, 2}), floats())));
  });
  observe("uneven map", [&] { return describe(Ort::Value::CreateMap(strings({"a"}), floats())); });
  observe("map from floats", [&] { return describe(Ort::Value::CreateMap(floats(), floats())); });
}

}  // namespace

void observe_values() {
  observe_memory();
  observe_tensors();
  observe_strings();
  observe_containers();
}
