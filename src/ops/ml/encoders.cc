// Operators that turn labels, categories and maps into one another.

#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

/// A function from keys to values, with one more value for everything else.
class Mapping {
 public:
  Mapping(Tensor keys, const Tensor& values, const Tensor& fallback, KeyIndex::Repeats repeats)
      : index_(std::move(keys), repeats), values_(values.dtype(), {values.size() + 1}) {
    require(index_.keys().size() == values.size(), "there are {} keys, but {} values", index_.keys().size(),
            values.size());
    require(fallback.dtype() == values.dtype() && fallback.size() == 1,
            "the default must be one {} value, but it is {}{}", values.dtype(), fallback.dtype(),
            fallback.shape());
    copy_elements(values, 0, values_, 0, values.size());
    copy_elements(fallback, 0, values_, values.size(), 1);
  }

  void infer(ShapeContext& context) const {
    index_.check_type(context.dtype(0));
    context.set_dtype(0, values_.dtype());
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const {
    pick(values_, values_.size(), index_.find(context.input(0)), context.output());
  }

 private:
  KeyIndex index_;
  Tensor values_;
};

/// The default for values of this type. Files often state the defaults of the other types too.
Tensor read_default(AttributeReader& attributes, DType dtype) {
  const auto text = attributes.get<std::string>("default_string", "_Unused");
  const auto integer = attributes.get<int64_t>("default_int64", -1);
  const auto real = attributes.get<float>("default_float", -0.0F);
  if (auto tensor = attributes.find<Tensor>("default_tensor")) return *tensor;
  if (dtype == DType::kString) return Tensor::of<std::string>({}, {text});
  return converted(is_float(dtype) ? Tensor::of<float>({}, {real}) : ints_tensor({integer}), dtype);
}

Mapping read_mapping(AttributeReader& attributes, const Tensor& keys, const Tensor& values) {
  // From opset 4 the standard asks for the last of equal keys. Before that, ONNX Runtime's choice decides.
  const bool takes_first = attributes.opset() == 2 || attributes.opset() == 3;
  const bool is_label_encoder = attributes.node().op_type == "LabelEncoder";
  return {keys, values, read_default(attributes, values.dtype()),
          is_label_encoder && takes_first ? KeyIndex::Repeats::kFirst : KeyIndex::Repeats::kLast};
}

class LabelEncoder final : public Op {
 public:
  explicit LabelEncoder(AttributeReader& attributes)
      : mapping_(read_mapping(
            attributes, get_list(attributes, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}),
            get_list(attributes, {"values_strings", "values_int64s", "values_floats", "values_tensor"}))) {}

  void infer(ShapeContext& context) const override { mapping_.infer(context); }
  void compute(KernelContext& context) const override { mapping_.compute(context); }

 private:
  Mapping mapping_;
};

/// Maps strings to integers or integers to strings, whichever it is given.
class CategoryMapper final : public Op {
 public:
  CategoryMapper(AttributeReader& attributes, const Tensor& strings, const Tensor& integers)
      : from_strings_(read_mapping(attributes, strings, integers)),
        from_integers_(read_mapping(attributes, integers, strings)) {}
  explicit CategoryMapper(AttributeReader& attributes)
      : CategoryMapper(attributes, get_list(attributes, {"cats_strings"}),
                       get_list(attributes, {"cats_int64s"})) {}

  void infer(ShapeContext& context) const override {
    if (context.dtype(0) != DType::kUndefined) mapping(context.dtype(0)).infer(context);
  }
  void compute(KernelContext& context) const override { mapping(context.input(0).dtype()).compute(context); }

 private:
  const Mapping& mapping(DType dtype) const {
    return dtype == DType::kString ? from_strings_ : from_integers_;
  }

  Mapping from_strings_;
  Mapping from_integers_;
};

std::shared_ptr<const Op> make_label_encoder(AttributeReader& attributes) {
  if (attributes.opset() >= 2) return make_op<LabelEncoder>(attributes);
  const Tensor classes = get_list(attributes, {"classes_strings"});
  return share(new CategoryMapper(attributes, classes, ints_tensor(iota(classes.size()))));
}

class OneHotEncoder final : public Op {
 public:
  explicit OneHotEncoder(AttributeReader& attributes)
      : categories_(get_list(attributes, {"cats_strings", "cats_int64s"})),
        allows_unknown_(attributes.get<bool>("zeros", true)) {}

  void infer(ShapeContext& context) const override {
    categories_.check_type(is_float(context.dtype(0)) ? DType::kInt64 : context.dtype(0));
    context.set_dtype(0, DType::kFloat32);
    Dims shape = context.shape(0);
    shape.emplace_back(categories_.keys().size());
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    const Ints positions = find_categories(context.input(0));
    const int64_t count = categories_.keys().size();
    fill_zero(context.output());
    float* out = context.output().data<float>();
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      require(positions[i] < count || allows_unknown_,
              "element {} is not one of the categories, and 'zeros' is 0", i);
      if (positions[i] < count) out[i * count + positions[i]] = 1;
    }
  }

 private:
  Ints find_categories(const Tensor& input) const {
    if (!is_float(input.dtype())) return categories_.find(input);
    Ints positions = categories_.find(converted(input, DType::kInt64));
    // NaN and numbers too large for an integer are no category, whatever they were cast to.
    const std::vector<double> numbers = to_doubles(input);
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (!(numbers[i] >= -0x1p63 && numbers[i] < 0x1p63)) positions[i] = categories_.keys().size();
    }
    return positions;
  }

  KeyIndex categories_;
  bool allows_unknown_;
};

class ZipMap final : public Op {
 public:
  explicit ZipMap(AttributeReader& attributes)
      : labels_(get_list(attributes, {"classlabels_strings", "classlabels_int64s"})) {}

  void infer(ShapeContext& context) const override {
    const Fact map = Fact::container(Fact::Kind::kMap, Fact::tensor(DType::kFloat32), labels_.dtype());
    context.set_output(0, Fact::container(Fact::Kind::kSequence, map));
    const Dims& shape = context.shape(0);
    require((shape.size() == 1 || shape.size() == 2) && may_equal(shape.back(), labels_.size()),
            "the input must have the shape [{0}] or [N, {0}], with a column for each label", labels_.size());
  }

  void compute(KernelContext& context) const override {
    Tensor scores = context.input(0).clone();
    std::vector<Value> maps;
    maps.reserve(scores.size() / labels_.size());
    for (int64_t start = 0; start < scores.size(); start += labels_.size()) {
      Tensor row(DType::kFloat32, labels_.shape(), scores.data<float>() + start, scores.owner());
      maps.push_back(Value::map(labels_, std::move(row)));
    }
    context.set_output(0, Value::sequence(std::move(maps)));
  }

 private:
  Tensor labels_;
};

class DictVectorizer final : public Op {
 public:
  explicit DictVectorizer(AttributeReader& attributes)
      : vocabulary_(get_list(attributes, {"string_vocabulary", "int64_vocabulary"})),
        homes_(vocabulary_.find(vocabulary_.keys())) {}

  void infer(ShapeContext& context) const override {
    const Fact& map = context.input(0);
    vocabulary_.check_type(map.dtype);
    context.set_dtype(0, map.content ? map.content->dtype : DType::kUndefined);
    context.set_shape(0, {1, vocabulary_.keys().size()});
  }

  void compute(KernelContext& context) const override {
    const Value& map = context.input_value(0);
    const Ints positions = vocabulary_.find(map.map_keys());
    // The extra element takes the values of keys outside the vocabulary.
    Tensor values = zeros(map.map_values().dtype(), {std::ssize(homes_) + 1});
    for (int64_t i = 0; i < std::ssize(positions); ++i)
      copy_elements(map.map_values(), i, values, positions[i], 1);
    pick(values, values.size(), homes_, context.output());
  }

 private:
  KeyIndex vocabulary_;
  /// Where the index finds each word, which is elsewhere for a repeated one.
  Ints homes_;
};

class CastMap final : public Op {
 public:
  explicit CastMap(AttributeReader& attributes)
      : dtype_(attributes.choice<DType>(
            "cast_to",
            {{"TO_FLOAT", DType::kFloat32}, {"TO_STRING", DType::kString}, {"TO_INT64", DType::kInt64}})),
        is_sparse_(attributes.choice<bool>("map_form", {{"DENSE", false}, {"SPARSE", true}})),
        length_(attributes.get<int64_t>("max_map", 1)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, dtype_);
    context.set_shape(0, {1, is_sparse_ ? Dim(length_) : Dim::unknown()});
  }

  void compute(KernelContext& context) const override {
    const Value& map = context.input_value(0);
    const Tensor values = cast(map.map_values());
    const Ints keys = to_ints(map.map_keys());
    Ints sorted = keys;
    std::ranges::sort(sorted);
    Tensor result = zeros(dtype_, {1, is_sparse_ ? length_ : values.size()});
    // ONNX Runtime's text for a missing key.
    if (dtype_ == DType::kString) std::ranges::fill(result.values<std::string>(), "0.f");
    for (int64_t i = 0; i < values.size(); ++i) {
      const int64_t position =
          is_sparse_ ? keys[i] : std::ranges::lower_bound(sorted, keys[i]) - sorted.begin();
      require(position >= 0 && position < result.size(),
              "the key {} is outside [0, {}), the range of 'max_map'", position, length_);
      copy_elements(values, i, result, position, 1);
    }
    context.set_output(0, result);
  }

 private:
  Tensor cast(const Tensor& values) const {
    if (values.dtype() == dtype_) return values;
    if (values.dtype() != DType::kString && dtype_ != DType::kString) return converted(values, dtype_);
    if (dtype_ == DType::kString) {
      std::vector<std::string> texts;
      for (const double number : to_doubles(values)) texts.push_back(format_text("{:f}", number));
      return Tensor::of(values.shape(), texts);
    }
    Graph graph;
    Builder builder(graph);
    builder.cast(builder.constant(values), dtype_);
    return evaluate_node(*builder.added().back()).front().tensor();
  }

  DType dtype_;
  bool is_sparse_;
  int64_t length_;
};

const OpRegistration kRegistration{
    {"CastMap", make_op<CastMap>, {PrecisionRole::kKept}, kMlDomain},
    {"CategoryMapper", make_op<CategoryMapper>, {PrecisionRole::kKept}, kMlDomain},
    {"DictVectorizer", make_op<DictVectorizer>, {PrecisionRole::kKept}, kMlDomain},
    {"LabelEncoder", make_label_encoder, {PrecisionRole::kKept}, kMlDomain},
    {"OneHotEncoder", make_op<OneHotEncoder>, {PrecisionRole::kKept}, kMlDomain},
    {"ZipMap", make_op<ZipMap>, {PrecisionRole::kKept}, kMlDomain},
};

}  // namespace
}  // namespace sardonyx
