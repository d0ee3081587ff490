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

  explicit Normalizer(size_t period)
      : moments(period), low(period), high(period), shift(period), scale(period) {}

  [[nodiscard]] bool active() const { return moments.count > 0; }

  // Call after the statistics change. No value that they have met is clipped, however rare, and
  // a feature that has never varied past rounding is ignored: nothing has trained its weights.
  // Returns the features that vary for the first time.
  std::vector<size_t> refresh() {
    constexpr double kRounding = 2 * std::numeric_limits<float>::epsilon();
    std::vector<size_t> woken;
    constexpr double kLeastDeviation = 1e-37;  // its inverse is a float
    for (size_t i = 0; i < shift.size(); ++i) {
      shift[i] = static_cast<float>(moments.mean[i]);
      const double reach = std::max(double{high[i]} - shift[i], double{shift[i]} - low[i]);
      const double deviation =
          std::max({std::sqrt(moments.variance[i]), reach / kClip, kLeastDeviation});
      const bool varies = double{high[i]} - low[i] > kRounding * std::abs(shift[i]);
      if (varies && scale[i] == 0) woken.push_back(i);
      scale[i] = varies ? static_cast<float>(1 / deviation) : 0;
    }
    return woken;
  }

  // `shift` and `scale` are saved too, so that a policy acts the same whatever refresh() becomes.
  void list_state(StateList& state) {
    moments.list_state("obs_", state);
    state.add("obs_low", low.span());
    state.add("obs_high", high.span());
    state.add("obs_shift", shift.span());
    state.add("obs_scale", scale.span());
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
  Buffer<float> low;  // the extremes so far
  Buffer<float> high;
  Buffer<float> shift;
  Buffer<float> scale;
};

}  // namespace pgcore
