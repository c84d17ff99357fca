#pragma once

#include "ops/attention/attention_builder.h"
#include "ops/core/attribute_reader.h"

// Formulas for the forms that a cache of keys or values, [batch, head, position, feature], can take.
namespace sardonyx {

/// Fresh keys or values in the type of their cache. That may have stayed in 16 bits while the node was raised
/// to float32. `past` may be null.
Wire* as_cached(Builder& builder, Wire* fresh, const Wire* past);

/// A WriteCache node. `past` may be null.
Wire* write_cache(Builder& builder, Wire* fresh, Wire* past, Wire* starts, Wire* least_length);

/// Writes the call's keys and values into two buffers, after `past_length` rows, and returns those. The call
/// gets the whole buffers, and the count of the rows in use.
Wires write_into_buffers(Builder& builder, Wires buffers, Wire* past_length, AttentionCall& call);
/// Leaves such a call only the rows in use. `beams`, [batch, beam, position] or null, names the beam that
/// holds each past row.
void keep_rows_in_use(Builder& builder, Wire* beams, AttentionCall& call);

/// A cache of fixed length, which holds only the latest positions from its first row on. Whenever it is full,
/// it drops all that the window no longer reaches.
class SlidingCache {
 public:
  /// Changes the call's counts, starts and bias from positions in the text to rows of the cache.
  SlidingCache(Builder& builder, Wire* past, int64_t window, Wire* queries, AttentionCall& call);

  /// The length that holds both the past and the new positions.
  Wire* length() const { return length_; }
  /// The next past, from the arguments of write_cache().
  Wire* slide(Builder& builder, Wire* fresh, Wire* past, Wire* starts) const;

 private:
  Wire* length_;
  /// How many rows each sample drops.
  Wire* drops_;
};

/// How a cache is quantised: to int8, or to pairs of 4-bit codes with the zero point 8.
class CacheCoding {
 public:
  /// `name` is that of the attribute that says whether there is one scale, or one for each head's feature.
  CacheCoding(AttributeReader& attributes, std::string_view name, int64_t heads);

  bool is_used() const { return scale_shape_.has_value(); }
  /// The values are float32.
  Wire* encode(Builder& builder, Wire* values, Wire* scale) const;
  Wire* decode(Builder& builder, Wire* codes, Wire* scale) const;

 private:
  std::optional<Ints> scale_shape_;
  int64_t bits_;
};

}  // namespace sardonyx
