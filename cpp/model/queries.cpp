#include "model/queries.h"

namespace pgcore {
namespace {

template <class Answer>
void query(Model& model, Observations obs, size_t count, Answer answer) {
  model.context.for_each_tile(
      Samples::run(0, count), model.acting.cost, [&](Samples samples, size_t worker) {
        answer(samples, model.infer(model.parameters.data(), worker, {obs}, samples));
      });
}

}  // namespace

void act(Model& model, Observations obs, size_t count, std::optional<std::uint64_t> seed,
         Table actions) {
  const std::uint64_t first_draw = std::exchange(model.draws, model.draws + (seed ? count : 0));
  query(model, obs, count, [&](Samples samples, DistributionTile& head) {
    if (seed) {
      for (size_t s = 0; s < samples.count; s += kLanes) {
        LaneRandom random = LaneRandom::seeded(*seed, Purpose::kQueries, first_draw + samples[s],
                                               samples.count - s);
        model.distribution.draw_noise(random, head.noise.data() + s, kTile);
      }
      model.distribution.prepare(head, false);
      model.distribution.sample(head);
    } else {
      model.distribution.mode(head);
    }
    model.distribution.clip(head);
    scatter(head.actions.data(), model.spaces.action_width(), samples, actions);
  });
}

void probs(Model& model, Observations obs, size_t count, Table out) {
  query(model, obs, count, [&](Samples samples, DistributionTile& head) {
    model.distribution.prepare(head, false);
    scatter(head.probs.data(), model.spaces.logits(), samples, out);
  });
}

void deviations(Model& model, Observations obs, size_t count, Table out) {
  query(model, obs, count, [&](Samples samples, DistributionTile& head) {
    model.distribution.prepare(head, false);
    scatter(head.sigma.data(), model.spaces.continuous(), samples, out);
  });
}

void log_probs(Model& model, Observations obs, ConstTable actions, size_t count, Table out) {
  query(model, obs, count, [&](Samples samples, DistributionTile& head) {
    gather(actions, model.spaces.action_width(), samples, head.actions.data());
    model.distribution.prepare(head, true);
    TileRow row;
    model.distribution.log_prob(head, row);
    scatter(row.data(), 1, samples, out);
  });
}

void entropies(Model& model, Observations obs, size_t count, Table out) {
  query(model, obs, count, [&](Samples samples, DistributionTile& head) {
    model.distribution.prepare(head, true);
    TileRow row;
    model.distribution.entropy(head, row);
    scatter(row.data(), 1, samples, out);
  });
}

}  // namespace pgcore
