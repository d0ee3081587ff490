#include "learn/statistics.h"

namespace pgcore {
namespace {

// sums[2i] += x - centre[i] and sums[2i + 1] += its square, for the features of statistic i.
void add_observations(const Trajectory& batch, const BatchSums& batch_sums, size_t block,
                      std::span<const float> centre, double* sums) {
  const Table obs = batch.obs();
  const size_t dense = batch.env.traits.spaces.dense;
  const size_t period = centre.size();
  if (obs.sample_stride == 1) {
    for (size_t feature = 0; feature < dense; ++feature) {
      const float* column = &obs.at(0, feature);
      const Vec shift(centre[feature % period]);
      batch_sums.add_moments(block, sums + 2 * (feature % period),
                             [=](size_t at) { return load(column + at) - shift; });
    }
    return;
  }
  const size_t begin = batch.slot(block, 0);
  for (size_t at = begin; at < begin + batch.used(block); ++at) {
    if (batch.flags[at] == kSkipped) continue;
    for (size_t first = 0; first < dense; first += period) {
      const float* row = &obs.at(at, first);
      for (size_t i = 0; i < period; ++i) {
        const double x = row[i] - centre[i];
        sums[2 * i] += x;
        sums[2 * i + 1] += x * x;
      }
    }
  }
}

}  // namespace

void observe_batch(Normalizer& normalizer, const Trajectory& batch, const BatchSums& sums) {
  const std::span<float> centre = normalizer.shift.span();
  const size_t period = centre.size();
  if (period == 0) return;
  const size_t dense = batch.env.traits.spaces.dense;
  const size_t groups = dense / period;
  const auto measure = [&] {
    return sums.sum(2 * period + 1, dense, [&](size_t block, double* part) {
      if (block == 0) part[2 * period] = static_cast<double>(batch.count * groups);
      add_observations(batch, sums, block, centre, part);
    });
  };
  try {
    auto totals = measure();
    const double count = totals.back();
    if (!normalizer.active() && count > 0) {  // the first pass only finds where the values lie
      for (size_t i = 0; i < period; ++i) centre[i] += static_cast<float>(totals[2 * i] / count);
      totals = measure();
    }
    if (!std::ranges::all_of(totals, [](double total) { return std::isfinite(total); })) {
      throw NumericalError(batch.env.traits.name + ": observations are too large to normalise");
    }
    normalizer.moments.merge(totals.data(), count, [&](size_t i) { return centre[i]; });
  } catch (...) {
    normalizer.refresh();
    throw;
  }
  normalizer.refresh();
}

}  // namespace pgcore
