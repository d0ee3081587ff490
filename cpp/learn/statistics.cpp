#include "learn/statistics.h"

namespace pgcore {
namespace {

// sums[2i] += x - centre[i] and sums[2i + 1] += its square, for the features of statistic i.
// peaks[i] is the greatest x, and peaks[period + i] the greatest -x.
void add_observations(const Batch& batch, const BatchSums& batch_sums, size_t block,
                      std::span<const float> centre, double* sums, double* peaks) {
  const Table obs = batch.obs.table();
  const size_t dense = batch.env.traits.spaces.dense;
  const size_t period = centre.size();
  if (obs.sample_stride == 1) {
    for (size_t feature = 0; feature < dense; ++feature) {
      const float* column = &obs.at(0, feature);
      const Vec shift(centre[feature % period]);
      batch_sums.add_moments(block, sums + 2 * (feature % period),
                             [=](size_t at) { return load(column + at) - shift; });
      batch_sums.add_extremes(block, column, peaks[feature % period],
                              peaks[period + feature % period]);
    }
    return;
  }
  const size_t begin = batch.slot(block, 0);
  for (size_t at = begin; at < begin + batch.used(block); ++at) {
    if (batch.endings()[at] == kSkipped) continue;
    for (size_t first = 0; first < dense; first += period) {
      const float* row = &obs.at(at, first);
      for (size_t i = 0; i < period; ++i) {
        const double x = row[i] - centre[i];
        sums[2 * i] += x;
        sums[2 * i + 1] += x * x;
      }
      for (size_t i = 0; i < period; ++i) {
        peaks[i] = std::max<double>(peaks[i], row[i]);
        peaks[period + i] = std::max<double>(peaks[period + i], -row[i]);
      }
    }
  }
}

}  // namespace

std::vector<size_t> observe_batch(Normalizer& normalizer, const Batch& batch,
                                  const BatchSums& sums) {
  const size_t period = normalizer.shift.size();
  if (period == 0) return {};
  std::vector<float> centre(normalizer.shift.data(), normalizer.shift.data() + period);
  const size_t dense = batch.env.traits.spaces.dense;
  const size_t groups = dense / period;
  const size_t width = 2 * period + 1;
  const auto add = [&](size_t block, double* part) {
    if (block == 0) part[width - 1] = static_cast<double>(batch.count * groups);
    add_observations(batch, sums, block, centre, part, part + width);
  };
  auto totals = sums.sum(width, dense, add, 2 * period);
  const double count = totals[width - 1];
  if (count == 0) return {};
  const bool first = !normalizer.active();
  if (first) {  // the first pass only finds where the values lie
    for (size_t i = 0; i < period; ++i) centre[i] += static_cast<float>(totals[2 * i] / count);
    totals = sums.sum(width, dense, add, 2 * period);
  }
  if (!std::ranges::all_of(totals, [](double total) { return std::isfinite(total); })) {
    throw NumericalError(batch.env.traits.name + ": observations are too large to normalise");
  }
  normalizer.moments.merge(totals.data(), count, [&](size_t i) { return centre[i]; });
  for (size_t i = 0; i < period; ++i) {
    const auto high = static_cast<float>(totals[width + i]);
    const auto low = static_cast<float>(-totals[width + period + i]);
    normalizer.high[i] = first ? high : std::max(normalizer.high[i], high);
    normalizer.low[i] = first ? low : std::min(normalizer.low[i], low);
  }
  return normalizer.refresh();
}

}  // namespace pgcore
