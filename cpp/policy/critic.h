// A value network that reads observations the way its policy does.
#pragma once

#include "policy/policy.h"

namespace pgcore {

// v(s), or q(s, a). Continuous actions are further inputs of q. Each discrete choice has an
// output of its own, and q adds up the chosen ones, so a linear q is a table over (s, a).
class Critic {
 public:
  Critic(Policy& owner, std::vector<size_t> hidden, Activation activation, bool of_actions);

  // Runs one tile through the worker's scratch. Only q reads `actions`.
  TileRow forward(size_t worker, ConstTable obs, ConstTable actions, Samples samples);
  // After forward(): gradient += sum_s weights[s] * the gradient of value s.
  void backward(size_t worker, const TileRow& weights, float* gradient);
  // out[sample] = its value, for any number of samples, on all threads.
  void evaluate(ConstTable obs, ConstTable actions, Samples samples, float* out);

  Policy& policy;
  const bool takes_actions;
  const Network network;
  Buffer<float> parameters;

 private:
  struct alignas(64) Scratch {
    Activations net;
    Buffer<float> choices;  // (softmax heads, kTile)
  };
  [[nodiscard]] size_t heads() const { return takes_actions ? policy.spaces.categories.size() : 0; }
  Scratch& scratch(size_t worker);
  template <class Visit>
  void for_each_output(const Scratch& tile, Visit visit) const;

  PerWorker<Scratch> scratch_;
};

}  // namespace pgcore
