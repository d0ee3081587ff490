// Running statistics, and observations scaled by them.
#pragma once

#include <cmath>

#include "base/state.h"

namespace pgcore {

struct RunningMoments {
  explicit RunningMoments(size_t features) : mean(features), variance(features) {}

  // `sums` holds, for each feature, the sum of (x - centre) and of its square over `added` samples.
  // A centre near the mean avoids cancellation when the spread is small beside it.
  template <class Centre>
  void merge(const double* sums, double added, Centre centre) {
    if (added == 0) return;
    const double share = added / (count + added);
    for (size_t i = 0; i < mean.size(); ++i) {
      const double offset = sums[2 * i] / added;
      const double spread = std::max(0.0, sums[2 * i + 1] / added - offset * offset);
      const double gap = centre(i) + offset - mean[i];
      mean[i] += share * gap;
      variance[i] += share * (spread - variance[i] + (1 - share) * gap * gap);
    }
    count += added;
  }

  void list_state(const std::string& prefix, StateList& state) {
    state.add_scalar(prefix + "count", count);
    state.add(prefix + "mean", mean.span());
    state.add(prefix + "variance", variance.span());
  }

  double count = 0;
  Buffer<double> mean;
  Buffer<double> variance;
};

// clamp((x - shift) * scale), or x itself until there are statistics. Feature i uses the
// statistics of i % period, so that the groups of a shared network are all scaled alike.
class Normalizer {
 public:
  static constexpr float kClip = 10;
  static constexpr double kEpsilon = 1e-8;

  explicit Normalizer(size_t period) : moments(period), shift(period), scale(period) { refresh(); }

  [[nodiscard]] bool active() const { return moments.count > 0; }

  // Call after `moments` changes.
  void refresh() {
    for (size_t i = 0; i < shift.size(); ++i) {
      shift[i] = static_cast<float>(moments.mean[i]);
      scale[i] = active() ? static_cast<float>(1 / std::sqrt(moments.variance[i] + kEpsilon)) : 1;
    }
  }

  void apply(float* tile, size_t features, size_t count) const {
    if (!active()) return;
    for (size_t feature = 0, i = 0; feature < features; ++feature) {
      const Vec by(shift[i]);
      const Vec factor(scale[i]);
      float* row = tile + feature * kTile;
      for (size_t s = 0; s < count; s += kLanes) {
        store(row + s, clamp((load(row + s) - by) * factor, -kClip, kClip));
      }
      if (++i == shift.size()) i = 0;
    }
  }

  RunningMoments moments;
  Buffer<float> shift;
  Buffer<float> scale;
};

}  // namespace pgcore
