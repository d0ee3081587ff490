// Tables of samples, and moving chosen samples between a table and a tile.
#pragma once

#include <type_traits>

#include "base/simd.h"

namespace pgcore {

// Vectorised environments write a column for each feature; users' arrays have a row per sample.
template <class T>
struct Strided {
  T* data = nullptr;
  size_t sample_stride = 1;
  size_t feature_stride = 0;

  [[nodiscard]] T& at(size_t sample, size_t feature) const {
    return data[sample * sample_stride + feature * feature_stride];
  }
  [[nodiscard]] Strided from(size_t sample, size_t feature = 0) const {
    return {data + sample * sample_stride + feature * feature_stride, sample_stride,
            feature_stride};
  }
  [[nodiscard]] Strided<const T> read_only() const { return {data, sample_stride, feature_stride}; }
};
using Table = Strided<float>;
using ConstTable = Strided<const float>;

// Which samples to work on: those in `list`, or, with no list, a run from `first`.
struct Samples {
  const std::uint32_t* list = nullptr;
  size_t first = 0;
  size_t count = 0;
  bool ascending = true;

  static Samples run(size_t first, size_t count) { return {nullptr, first, count}; }

  size_t operator[](size_t i) const { return list != nullptr ? list[i] : first + i; }
  [[nodiscard]] size_t tiles() const { return ceil_div(count, kTile); }

  [[nodiscard]] Samples slice(size_t begin, size_t end) const {
    const size_t size = end - begin;
    if (list == nullptr) return run(first + begin, size);
    const bool unbroken = ascending && size > 0 && list[end - 1] - list[begin] == size - 1;
    return unbroken ? run(list[begin], size) : Samples{list + begin, 0, size, ascending};
  }
  [[nodiscard]] Samples tile(size_t index) const {
    return slice(index * kTile, std::min(count, (index + 1) * kTile));
  }
};

// Fills `features` rows of a tile. The rest of the last vector is zero.
XSIMD_INLINE void gather(ConstTable from, size_t features, Samples samples, float* tile) {
  const size_t count = samples.count;
  const size_t whole = count / kLanes * kLanes;
  size_t feature = 0;
  if (from.feature_stride == 1 && count > kLanes / 2) {
    feature = features / kLanes * kLanes;
    transpose([&](size_t i) { return &from.at(samples[i], 0); }, count, feature, tile, kTile);
  }
  const bool adjacent = samples.list == nullptr && from.sample_stride == 1;
  for (; feature < features; ++feature) {
    float* row = tile + feature * kTile;
    const float* column = &from.at(0, feature);
    if (whole < count) store(row + whole, Vec(0.0F));
    size_t i = 0;
    if (adjacent) {
      for (; i < whole; i += kLanes) store(row + i, load(column + samples.first + i));
    }
    if (samples.list != nullptr && from.sample_stride == 1) {
      for (; i < whole; i += kLanes) {
        PGCORE_UNROLL
        for (size_t lane = 0; lane < kLanes; ++lane) row[i + lane] = column[samples.list[i + lane]];
      }
    }
    for (; i < count; ++i) row[i] = column[samples[i] * from.sample_stride];
  }
}

XSIMD_INLINE void scatter(const float* tile, size_t features, Samples samples, Table to) {
  const bool adjacent = samples.list == nullptr && to.sample_stride == 1;
  for (size_t feature = 0; feature < features; ++feature) {
    const float* row = tile + feature * kTile;
    float* column = &to.at(0, feature);
    size_t i = 0;
    if (adjacent) {
      for (; i + kLanes <= samples.count; i += kLanes) {
        store(column + samples.first + i, load(row + i));
      }
    }
    for (; i < samples.count; ++i) column[samples[i] * to.sample_stride] = row[i];
  }
}

}  // namespace pgcore
