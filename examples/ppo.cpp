// Learns to balance a pole on a cart, and then runs the frozen policy in a control loop.
//
// This is reinforcement learning: no label says which push was right. The policy network gives each
// action a probability, and the agent samples from those. A second network, the critic, estimates
// the *value* of a state: the discounted reward still to come. An action's *advantage* is how much
// better things went than the critic expected, and training makes actions with a high advantage
// likelier. That is a policy gradient. Proximal policy optimization (Schulman and others, 2017)
// also limits how far one batch of experience may move each probability, so that the batch can be
// reused for several epochs.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <random>
#include <wick/wick.hpp>

using namespace wick;

namespace {

constexpr int kLongestEpisode = 500;  // steps of 20 ms; each earns a reward of 1
constexpr int64_t kCarts = 16;        // environments that gather experience side by side
constexpr int64_t kHorizon = 128;     // steps that each cart takes between two rounds of training
constexpr double kDiscount = 0.98;

// The equations of Barto, Sutton and Anderson (1983), without friction, by Euler's method.
struct CartPole {
  explicit CartPole(std::mt19937& random) {
    for (float& value : state) value = std::uniform_real_distribution(-0.05F, 0.05F)(random);
  }

  void push(bool to_the_right) {
    constexpr float kGravity = 9.8F, kPole = 0.1F, kBoth = 1.1F, kHalfLength = 0.5F, kTick = 0.02F;
    auto& [position, speed, angle, spin] = state;
    const float force = to_the_right ? 10 : -10;
    const float drive = (force + kPole * kHalfLength * spin * spin * std::sin(angle)) / kBoth;
    const float turning =
        (kGravity * std::sin(angle) - std::cos(angle) * drive) /
        (kHalfLength * (4.F / 3 - kPole * std::cos(angle) * std::cos(angle) / kBoth));
    position += kTick * speed;
    speed += kTick * (drive - kPole * kHalfLength * turning * std::cos(angle) / kBoth);
    angle += kTick * spin;
    spin += kTick * turning;
    ++steps;
  }

  bool has_fallen() const { return std::abs(state[0]) > 2.4 || std::abs(state[2]) > 0.21; }
  bool is_over() const { return has_fallen() || steps == kLongestEpisode; }

  std::array<float, 4> state{};
  int steps = 0;
};

nn::Sequential make_net(int64_t outputs) {
  return {nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, outputs)};
}

// A rollout. Each tensor has a row for every step of every cart.
struct Experience {
  Tensor states;
  Tensor actions;
  Tensor log_chances;  // the log-probabilities that the policy gave those actions at the time
  Tensor advantages;
  Tensor returns;  // the critic's targets
};

class Agent {
 public:
  Agent() {
    for (int64_t i = 0; i < kCarts; ++i) carts_.emplace_back(random_);
  }

  Experience explore(data::Curve& lengths) {
    const NoGradGuard no_grad;
    std::vector<Tensor> states, actions, next_states;
    std::vector<float> has_fallen, is_over;
    for (int64_t t = 0; t < kHorizon; ++t) {
      states.push_back(observe());
      actions.push_back(
          (rand({kCarts}) < policy(states.back()).softmax(1).select(1, 1)).to(DType::int64));
      const std::vector<int64_t> pushes = actions.back().to_vector<int64_t>();
      for (int64_t i = 0; i < kCarts; ++i) carts_[i].push(pushes[i] == 1);
      next_states.push_back(observe());
      for (CartPole& cart : carts_) {
        has_fallen.push_back(cart.has_fallen() ? 1 : 0);
        is_over.push_back(cart.is_over() ? 1 : 0);
        if (!cart.is_over()) continue;
        lengths.add(tensor(cart.steps));
        cart = CartPole(random_);
      }
    }

    // Generalized advantage estimation. With the critic's value V, a step's temporal-difference
    // error is  delta = reward + discount * V(next state) - V(state),  where a fallen pole has
    // V = 0. The advantage sums the errors up to the episode's end, with fading weights:
    //
    //   A[t] = delta[t] + 0.95 * discount * A[t + 1]
    //
    // Rewards are scaled by 1 - discount, so that a pole that never falls has a value of 1.
    const Tensor x = cat(states);
    const Tensor guesses = critic_(x).view({kHorizon, kCarts});
    const Tensor later = critic_(cat(next_states)).view({kHorizon, kCarts});
    const Tensor stands = 1 - from_vector(has_fallen, {kHorizon, kCarts});
    const Tensor goes_on = 1 - from_vector(is_over, {kHorizon, kCarts});
    const Tensor advantages = (1 - kDiscount) + kDiscount * stands * later - guesses;
    for (int64_t t = kHorizon - 2; t >= 0; --t) {
      advantages[t] += 0.95 * kDiscount * goes_on[t] * advantages[t + 1];
    }
    const Tensor taken = cat(actions);
    return {x, taken, log_chance(x, taken),
            ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).flatten(),
            (advantages + guesses).flatten()};
  }

  // PPO's clipped objective. `ratio` is an action's probability now, divided by its probability in
  // the rollout. Once the ratio has moved 20% in the direction that the advantage favours,
  // `minimum` picks the clamped term, which has no gradient.
  void improve(const Experience& seen) {
    const auto step = compile([&](const Tensor& rows) {
      const Tensor x = seen.states[rows];
      const Tensor advantages = seen.advantages[rows];
      const Tensor ratio = (log_chance(x, seen.actions[rows]) - seen.log_chances[rows]).exp();
      const Tensor gain = minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean();
      adam_.zero_grad();
      (nn::mse_loss(critic_(x).flatten(), seen.returns[rows]) - gain).backward();
      adam_.step();
    });
    for (int epoch = 0; epoch < 8; ++epoch) {
      for (const Tensor& rows : randperm(kHorizon * kCarts).split(256)) step(rows);
    }
  }

  nn::Sequential policy = make_net(2);

 private:
  Tensor observe() const {
    std::vector<float> values;
    for (const CartPole& cart : carts_)
      values.insert(values.end(), cart.state.begin(), cart.state.end());
    return from_vector(values, {kCarts, 4});
  }

  Tensor log_chance(const Tensor& x, const Tensor& actions) {
    return policy(x).log_softmax(1).gather(1, actions.unsqueeze(1)).flatten();
  }

  std::vector<Parameter> parameters() const {
    std::vector<Parameter> all = policy.parameters("policy.");
    std::ranges::copy(critic_.parameters("critic."), std::back_inserter(all));
    return all;
  }

  nn::Sequential critic_ = make_net(1);
  optim::Adam adam_{parameters(), {.lr = 1e-3}};
  std::mt19937 random_{0};
  std::vector<CartPole> carts_;
};

// The deployed controller. Its loop makes no tensor, allocates no memory and takes no lock.
double control(Frozen& policy) {
  const std::span<float> state = policy.input<float>(0);
  const std::span<const float> scores = policy.output<float>(0);
  constexpr int kEpisodes = 100;
  std::mt19937 random(1);
  int64_t steps = 0;
  const auto start = std::chrono::steady_clock::now();
  for (int episode = 0; episode < kEpisodes; ++episode) {
    for (CartPole cart(random); !cart.is_over(); ++steps) {
      std::ranges::copy(cart.state, state.begin());
      if (!policy.run()) throw ValueError("the policy met a bad value.");
      cart.push(scores[1] > scores[0]);
    }
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  const double mean = static_cast<double>(steps) / kEpisodes;
  std::cout << "the frozen policy balances for " << mean << " of " << kLongestEpisode
            << " steps, at " << time.count() / static_cast<double>(steps) << " µs a step\n";
  return mean;
}

}  // namespace

int main(int argc, char** argv) try {
  int rounds = 50;
  uint64_t seed = 0;
  std::string plot;
  std::string c_file;
  CLI::App app("Balances a pole by reinforcement learning.");
  app.add_option("--rounds", rounds, "Rounds of exploring and training")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", seed, "For the weights and the actions");
  app.add_option("--plot", plot, "Save the return of each episode (SVG)");
  app.add_option("--export", c_file, "Save the policy as plain C, such as policy.c")
      ->check(
          [](const std::string& path) { return path.ends_with(".c") ? "" : "it must end in .c"; });
  CLI11_PARSE(app, argc, argv);

  if (!plot.empty()) require_writable(plot);
  if (!c_file.empty()) require_writable(c_file);
  manual_seed(seed);
  Agent agent;
  data::Curve returns("return");
  for (int round = 0; round < rounds; ++round) agent.improve(agent.explore(returns));
  std::cout << returns;
  if (!plot.empty()) returns.save_svg(plot);

  if (!c_file.empty()) export_c(c_file, agent.policy, zeros({1, 4}));
  Frozen policy = freeze(agent.policy, zeros({1, 4}));
  return control(policy) >= 0.95 * kLongestEpisode ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "ppo: " << error.what() << '\n';
  return 1;
}
