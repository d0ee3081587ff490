// target = the sum of the rows that the source's indices pick: a one-hot product, never expanded.
// It has no activation. A dense layer with the same target adds its own terms, and applies that.
#pragma once

#include "nn/layer.h"

namespace pgcore {

class Lookup final : public Layer {
 public:
  explicit Lookup(Wiring place) : Layer(std::move(place)) {
    require(wiring.sources.size() == 1 && !source().choices.empty() && !wiring.adds,
            "a lookup layer reads indices, and begins its target");
  }

  [[nodiscard]] size_t size() const override { return source().all_choices() * target().width; }

  void forward(const float* weights, Tile& tile) const override {
    sum_rows(weights, tile, tile.by_sample.data());
    tile.transpose_into(target(), tile.by_sample.data(), tile[target()].values.data());
  }

  void backward(const float* /*weights*/, Tile& tile, Upstream /*upstream*/,
                float* gradient) const override {
    const size_t outputs = target().width;
    const size_t stride = sample_stride(outputs);
    const float* deltas = tile.transposed(target(), tile[target()].deltas.data());
    for_each_index(tile, [=](size_t, size_t s, size_t row) {
      for (size_t o = 0; o < outputs; o += kLanes) {
        store(gradient + row + o, load(gradient + row + o) + load(deltas + s * stride + o));
      }
    });
  }

  void tangent(const float* /*weights*/, const float* direction, Tile& tile) const override {
    sum_rows(direction, tile, tile.by_sample.data());
    tile.transpose_into(target(), tile.by_sample.data(), tile[target()].tangents.data());
  }

  [[nodiscard]] bool takes_few() const override { return true; }
  bool forward_few(const float* weights, Tile& tile) const override {
    sum_rows(weights, tile, tile[target()].few.data());
    return true;
  }

 private:
  // Calls visit(table, sample, the offset of the weights that its index picks).
  template <class Visit>
  void for_each_index(const Tile& tile, Visit visit) const {
    const std::vector<size_t>& tables = source().choices;
    const size_t outputs = target().width;
    size_t first_row = 0;
    for (size_t table = 0; table < tables.size(); first_row += tables[table++]) {
      const float* indices = tile[source()].values.data() + table * kTile;
      for (size_t s = 0, count = tile.count; s < count; ++s) {
        visit(table, s, (first_row + static_cast<size_t>(static_cast<int>(indices[s]))) * outputs);
      }
    }
  }

  void sum_rows(const float* weights, const Tile& tile, float* by_sample) const {
    const size_t outputs = target().width;
    const size_t stride = sample_stride(outputs);
    for_each_index(tile, [=](size_t table, size_t s, size_t first) {
      for (size_t o = 0; o < outputs; o += kLanes) {
        float* sum = by_sample + s * stride + o;
        const Vec row = load(weights + first + o);
        store(sum, table == 0 ? row : row + load(sum));
      }
    });
  }
};

}  // namespace pgcore
