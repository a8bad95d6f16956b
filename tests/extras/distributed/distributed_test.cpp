// Collectives and data-parallel training. Every rank of a job runs all of these cases, so they
// use CHECK: a REQUIRE that failed on one rank would put it out of step with the rest.
#include <unistd.h>

#include <complex>

#include "scratch.hpp"
#include "testing.hpp"

using namespace wick::distributed;

namespace {

int sum_of_ranks_from_one() { return world_size() * (world_size() + 1) / 2; }

DeviceGuard on_my_device() {
  return DeviceGuard(current_device().is_cuda() ? local_device() : current_device());
}

Tensor flattened(const StateDict& state) {
  std::vector<Tensor> parts;
  for (const auto& [name, x] : state) parts.push_back(x.detach().flatten().to(DType::float64));
  return cat(parts);
}

void check_same_on_all_ranks(const Tensor& x) {
  const Tensor all = all_gather(x);
  CHECK_THAT(all, Equals(x.expand(all.shape())));
}

void check_different_on_all_ranks(const Tensor& x) {
  const Tensor all = all_gather(x);
  for (int other = 0; other < world_size(); ++other) {
    CHECK((all[other] == x).all().item<bool>() == (other == rank()));
  }
}

// A path in rank 0's scratch folder.
std::string shared_path(const Scratch& scratch, const std::string& name) {
  const std::string path = scratch.path(name);
  const Tensor letters = from_vector(std::vector<uint8_t>(path.begin(), path.end()));
  broadcast(letters);
  const std::vector<uint8_t> first = letters.to_vector<uint8_t>();
  return {first.begin(), first.end()};
}

data::Dataset made_up_data(int64_t rows) {
  manual_seed(1);
  const Tensor x = randn({rows, 8});
  return {x, matmul(x, randn({8, 3})).argmax(1)};
}

nn::Sequential small_net() { return {nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 3)}; }

// Two parameters with no model around them.
struct Lone {
  Tensor w = zeros({1}).requires_grad_();
  Tensor other = zeros({1}).requires_grad_();
  optim::SGD sgd{{w, other}, {.lr = 1}};
  DataParallel parallel{nn::Module(), sgd};
};

}  // namespace

TEST_CASE("the group is the processes that mpirun started, sharing the cores", "[ranks]") {
  const char* started = std::getenv("WICK_TEST_RANKS");
  CHECK(world_size() == (started != nullptr ? std::stoi(started) : 1));
  CHECK_THAT(all_gather(scalar_tensor(rank(), {.device = Device::cpu()})),
             Equals(arange(world_size())));
  CHECK(local_rank() == rank());

  const int64_t threads = world_size() * get_num_threads();
  const int64_t most = std::max<int64_t>(world_size(), sysconf(_SC_NPROCESSORS_ONLN));
  CHECK((threads <= most || std::getenv("OMP_NUM_THREADS") != nullptr));
}

TEST_CASE("a collective on a column leaves the other columns alone", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const int mine = rank() + 1;
  const int total = sum_of_ranks_from_one();
  const Tensor m = tensor({{1.f, 10.f}, {2.f, 20.f}}) * mine;
  all_reduce(m.select(1, 0));
  CHECK_THAT(m, Equals({{total, 10 * mine}, {2 * total, 20 * mine}}));

  const int last = world_size();
  broadcast(m.select(1, 1).flip(0), last - 1);
  CHECK_THAT(m, Equals({{total, 10 * last}, {2 * total, 20 * last}}));
}

TEST_CASE("collectives take every dtype and size", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    CAPTURE(dtype);
    const Tensor x = (tensor({0, 1, 2}) * (rank() + 1)).to(dtype);
    const Tensor copy = x.clone();
    all_reduce(x);
    CHECK_THAT(x, Equals((tensor({0, 1, 2}) * sum_of_ranks_from_one()).to(dtype)));
    broadcast(copy);
    CHECK_THAT(copy, Equals(tensor({0, 1, 2}).to(dtype)));
  }

  const Tensor z = tensor({std::complex<float>(1, 2)});
  all_reduce(z);
  CHECK_THAT(z.imag(), Equals({2 * world_size()}));
  CHECK(all_gather(zeros({0, 3})).shape() == Dims{world_size(), 0, 3});

  const Tensor pieces = arange(300'001);  // longer than one message
  const Tensor sum = pieces.clone();
  all_reduce(sum);
  CHECK((sum == pieces * world_size()).all().item<bool>());
  const Tensor first = pieces + rank();
  broadcast(first);
  CHECK((first == pieces).all().item<bool>());
}

TEST_CASE("all_reduce also averages, and its extremes keep a NaN on every rank", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const auto reduced = [](const Tensor& x, ReduceOp op) {
    all_reduce(x, op);
    return x;
  };
  const auto mine = [] { return tensor({1.0 * rank(), rank() == 0 ? kNan : 1.0}); };
  CHECK_THAT(reduced(mine(), ReduceOp::avg), Equals({(world_size() - 1) / 2.0, kNan}));
  CHECK_THAT(reduced(mine(), ReduceOp::min), Equals({0.0, kNan}));
  CHECK_THAT(reduced(mine(), ReduceOp::max), Equals({world_size() - 1.0, kNan}));
  // The sum of these would overflow float16.
  CHECK_THAT(reduced(full({}, 40000, {DType::float16}), ReduceOp::avg), Equals(40000));
}

TEST_CASE("a collective under compile runs in order with the ops around it", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const auto function = compile([](const Tensor& x) {
    const Tensor y = x * (rank() + 1);
    const Tensor before = y + 0;
    all_reduce(y);
    return y + before;
  });
  for (int i = 1; i <= 3; ++i) {
    CHECK_THAT(function(full({1}, 1.0 * i)), Equals({i * (sum_of_ranks_from_one() + rank() + 1)}));
  }
}

TEST_CASE("bad arguments are refused, by one rank as by many", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  CHECK_THROWS_WITH(all_reduce(ones({2}).requires_grad_()), Mentions("all_reduce", "detach()"));
  CHECK_THROWS_WITH(all_reduce(ones({1}).expand({2})), Mentions("one place in memory"));
  CHECK_THROWS_AS(all_reduce(arange(2), ReduceOp::avg), DTypeError);
  CHECK_THROWS_WITH(broadcast(ones({2}), world_size()), Mentions("there is no rank"));
  CHECK_THROWS_WITH(Lone().parallel.step(-1), Mentions("-1 rows"));

  const Tensor x = ones({1}).requires_grad_();
  const Tensor y = x.exp();
  all_reduce(y.detach());
  CHECK_THROWS_AS(y.backward(), AutogradError);  // the tape has seen the write
}

TEST_CASE("ranks that are out of step all throw, and can then go on", "[ranks]") {
  if (world_size() == 1) return;
  const DeviceGuard guard = on_my_device();
  const bool is_odd = rank() == 1;
  CHECK_THROWS_WITH(all_reduce(is_odd ? ones({3, 2}) : ones({2, 3})),
                    Mentions("rank 0 is at", "[2, 3]", "rank 1 is at", "[3, 2]"));
  CHECK_THROWS_WITH(is_odd ? barrier() : broadcast(ones({1})), Mentions("broadcast", "barrier"));

  const data::Dataset numbers{arange(12), arange(12)};
  CHECK_THROWS_WITH(numbers.batches(is_odd ? 8 : 6, share()).begin(), Mentions("of 6", "of 8"));
  CHECK_THROWS_WITH(numbers.batches(6, share({.shuffle = true, .seed = rank()})).begin(),
                    Mentions("seed 0", "seed 1"));

  const nn::Linear layer(2, is_odd ? 4 : 3);
  optim::SGD sgd(layer.parameters());
  CHECK_THROWS_WITH(DataParallel(layer, sgd), Mentions("'weight'", "[3, 2]", "[4, 2]"));

  Lone lone;
  lone.sgd.set_lr(is_odd ? 0.5 : 0.25);
  CHECK_THROWS_WITH(lone.parallel.step(1), Mentions("lr 0.25", "lr 0.5"));
  lone.sgd.set_lr(1);
  lone.other.requires_grad_(!is_odd);
  CHECK_THROWS_WITH(lone.parallel.step(1), Mentions("'1' frozen"));
  CHECK_NOTHROW(barrier());
}

TEST_CASE("a gradient is averaged whichever other parameters go unused", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const Lone lone;
  for (int step = 1; step <= 2; ++step) {
    lone.parallel.zero_grad();
    (lone.w * (2 * rank() + 1)).sum().backward();  // 1, 3, 5, ..., whose mean is their number
    lone.parallel.step(1);
    CHECK_THAT(lone.w.grad(), Equals({world_size()}));
    CHECK_THAT(lone.w, Equals({-step * world_size()}));
    CHECK_FALSE(lone.other.grad().defined());
  }

  lone.parallel.zero_grad();
  if (rank() == 0) (lone.other * world_size()).sum().backward();
  lone.parallel.step(1);
  CHECK_THAT(lone.other, Equals({-1}));
}

TEST_CASE("an optimizer refuses a gradient that the ranks have not averaged", "[ranks]") {
  if (world_size() == 1) return;
  const DeviceGuard guard = on_my_device();
  const nn::Linear layer(1, 1);
  nn::init::zeros_(layer.weight);
  optim::SGD sgd({layer.weight}, {.lr = 1});
  optim::SGD second({layer.bias}, {.lr = 1});
  const auto add_gradients = [&] { ((layer.weight + layer.bias) * (2 * rank() + 1)).backward(); };
  {
    const DataParallel parallel(layer, sgd);
    add_gradients();
    CHECK_THROWS_WITH(sgd.step(), Mentions("average_gradients"));
    CHECK_THROWS_WITH(second.step(), Mentions("average_gradients"));
    parallel.average_gradients(1);
    layer.weight.set_grad(layer.weight.grad() * 2);
    sgd.step();
    second.step();

    add_gradients();  // on top of the average
    CHECK_THROWS_AS(sgd.step(), DistributedError);
    sgd.zero_grad();
    layer.weight.set_grad(full({1, 1}, 1.0 + rank()));
    CHECK_THROWS_AS(sgd.step(), DistributedError);
  }
  sgd.step();  // each rank is on its own again
  CHECK_THAT(layer.weight, Equals({{-2 * world_size() - 1 - rank()}}));
  check_same_on_all_ranks(layer.bias.detach());
}

TEST_CASE("an averaged gradient may be changed, but only alike on every rank", "[ranks]") {
  if (world_size() == 1) return;
  const DeviceGuard guard = on_my_device();
  Lone lone;
  const auto averaged = [&] {
    lone.sgd.zero_grad();
    (lone.w * (2 * rank() + 1)).sum().backward();
    lone.parallel.average_gradients(1);
    return lone.w.grad();
  };
  lone.w.set_grad(averaged() + rank());
  CHECK_THROWS_WITH(lone.sgd.step(), Mentions("'0' is not the same on every rank"));
  averaged().add_(rank());
  optim::clip_grad_value_({lone.w}, 100);
  CHECK_THROWS_AS(lone.sgd.step(), DistributedError);
  CHECK_THAT(lone.w, Equals({0}));

  lone.w.set_grad(averaged().clamp(-1, 1));
  lone.sgd.step();
  averaged().clamp_(-1, 1);
  lone.sgd.step();
  averaged();
  optim::clip_grad_value_({lone.w}, 1);
  lone.sgd.step();
  CHECK_THAT(lone.w, Equals({-3}));
}

TEST_CASE("a tensor outside the model cannot drift apart under its own optimizer", "[ranks]") {
  if (world_size() == 1) return;
  const DeviceGuard guard = on_my_device();
  struct Similarity : nn::ModuleOf<Similarity> {
    Tensor& weight = add_parameter("weight", ones({1}));
    Tensor forward(const Tensor& a, const Tensor& b) { return a * weight * b; }
  };
  Similarity net;
  optim::SGD sgd(net.parameters());
  const DataParallel parallel(net, sgd);
  const Tensor temperature = zeros({1}).requires_grad_();
  optim::SGD its_own({temperature}, {.lr = 1});
  net(temperature, full({1}, 2.0 * rank() + 1)).sum().backward();
  parallel.step(1);
  CHECK_THROWS_WITH(its_own.step(), Mentions("a DataParallel of its own"));
  DataParallel(nn::Module(), its_own).step(1);
  CHECK_THAT(temperature, Equals({-world_size()}));
}

TEST_CASE("a parameter that joins later starts from rank 0's too", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  Lone lone;
  const Tensor late = full({1}, 10.0 + rank()).requires_grad_();
  lone.sgd.add_param_group({late}, {.lr = 1});
  late.sum().backward();
  lone.parallel.step(1);
  CHECK_THAT(late, Equals({9}));
}

TEST_CASE("whenever the seed is set, the ranks split alike and drop out differently", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const data::Dataset numbers{arange(40), arange(40)};
  manual_seed(3);
  const Tensor alone = randperm(40).narrow(0, 0, 10);
  manual_seed(3 + rank());
  CHECK_THAT(numbers.split(0.25).test.y, Equals(alone));
  {
    const Lone lone;
    check_same_on_all_ranks(numbers.split(0.25).test.y);
    manual_seed(3);
    CHECK_THAT(numbers.split(0.25).test.y, Equals(alone));
    manual_seed(3);
    check_different_on_all_ranks(nn::dropout(ones({64}), 0.5));
  }
  manual_seed(3);
  check_same_on_all_ranks(rand({4}));
}

TEST_CASE("an empty share counts for nothing, even if its gradient is NaN", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const Lone lone;
  (lone.w * (rank() == 0 ? 5 : kNan)).sum().backward();
  lone.parallel.step(rank() == 0 ? 3 : 0);
  CHECK_THAT(lone.w, Equals({-5}));
  lone.parallel.step(0);
  CHECK_THAT(lone.w, Equals({-5}));
}

TEST_CASE("parameters may be of mixed dtypes, strided, frozen or added later", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const auto start = [](DType dtype) { return full({2, 3}, rank(), {dtype}); };
  const std::vector<Parameter> trained = {start(DType::bfloat16).requires_grad_(),
                                          start(DType::float64).requires_grad_(),
                                          start(DType::float32).transpose().requires_grad_()};
  const Tensor frozen = start(DType::float32);
  optim::SGD sgd(trained, {.lr = 1});
  sgd.add_param_group({frozen}, {.lr = 1, .weight_decay = 1});
  const DataParallel parallel(nn::Module(), sgd);
  const Tensor late = zeros({2}).requires_grad_();
  sgd.add_param_group({late}, {.lr = 1});

  Tensor total = late.sum();
  for (const Tensor& p : trained) total = total + p.sum();
  (total * (2 * rank() + 1)).backward();
  parallel.step(1);
  for (const Tensor& p : trained) {
    CHECK(p.grad().dtype() == p.dtype());
    CHECK_THAT(p, Equals(full_like(p, -world_size())));
  }
  CHECK_THAT(late, Equals(full({2}, -world_size())));
  CHECK_THAT(frozen, Equals(zeros({2, 3})));
}

TEST_CASE("the ranks follow one process for 100 steps, and hold the same weights", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  // Batches of 30 do not divide by 4. The last has 7 rows, or 1, which leaves most shares empty.
  const int64_t rows = GENERATE(127, 121);
  const bool is_compiled = GENERATE(false, true);
  const bool is_adam = GENERATE(false, true);
  CAPTURE(rows, is_compiled, is_adam);
  const data::Dataset train = made_up_data(rows);

  const auto trained = [&](bool is_shared) {
    manual_seed(is_shared ? rank() : 0);
    nn::Sequential net = small_net();
    optim::Adam adam(net.parameters(), {.lr = 0.01});
    optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    optim::Optimizer& optimizer = is_adam ? static_cast<optim::Optimizer&>(adam) : sgd;
    optim::StepLR schedule(optimizer, {.step_size = 5, .gamma = 0.5});
    std::optional<DataParallel> parallel;
    if (is_shared) parallel.emplace(net, optimizer);

    const auto step = [&](const Tensor& x, const Tensor& y) {
      optimizer.zero_grad();
      nn::cross_entropy(net(x), y).backward();
      if (is_shared) parallel->average_gradients(x.size(0));
      optim::clip_grad_norm_(net.parameters(), 0.5);
      optimizer.step();
    };
    const auto compiled = compile(step);
    for (int epoch = 0; epoch < 20; ++epoch) {
      data::BatchOptions options{.shuffle = true};
      if (is_shared) options = share(options);
      for (auto [x, y] : train.batches(30, options)) is_compiled ? compiled(x, y) : step(x, y);
      schedule.step();
    }
    CHECK(compiled.stats().plans_made <= 6);
    return flattened(net.state_dict());
  };
  const Tensor together = trained(true);
  CHECK((together - trained(false)).abs().max().item<double>() <= 1e-5);
  check_same_on_all_ranks(together);
}

TEST_CASE("gradients may be accumulated over pieces of a share", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const data::Dataset train = made_up_data(23);
  nn::Sequential net = small_net();
  nn::cross_entropy(net(train.x), train.y).backward();
  const Tensor whole = net.parameters()[0].grad();

  optim::SGD sgd(net.parameters());
  const DataParallel parallel(net, sgd);
  sgd.zero_grad();
  const data::Dataset mine = *train.batches(23, share()).begin();
  for (auto [x, y] : mine.batches(4)) {
    (nn::cross_entropy(net(x), y) * x.size(0) / mine.size()).backward();
  }
  parallel.average_gradients(mine.size());
  CHECK_THAT(net.parameters()[0].grad(), AllClose(whole));
}

TEST_CASE("the shares of a shuffled pass hold every row once", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  manual_seed(rank());
  const data::Dataset numbers{arange(37), arange(37)};
  const Tensor seen = zeros({37});
  for (auto [x, y] : numbers.batches(10, share({.shuffle = true}))) seen.index_put_(x, 1, true);
  all_reduce(seen);
  CHECK_THAT(seen, Equals(ones({37})));
}

TEST_CASE("ranks share a lazy dataset, and its draws are those of one process", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const data::LazyDataset lazy(21, [](int64_t i) { return std::pair(i, rand({})); });
  const auto draws = [&](const data::BatchOptions& options) {
    const Tensor seen = zeros({21});
    for (auto [i, draw] : lazy.batches(10, options)) seen.index_put_(i, draw, true);
    return seen;
  };
  for (const bool shuffle : {false, true}) {
    manual_seed(0);
    const Tensor alone = draws({.shuffle = shuffle});
    manual_seed(rank());
    const Tensor shared = draws(share({.shuffle = shuffle}));
    all_reduce(shared);
    CHECK_THAT(shared, Equals(alone));
  }
}

TEST_CASE("only rank 0 draws a progress bar, unless another asks to", "[ranks]") {
  const auto draws = [](std::optional<bool> quiet) {
    std::ostringstream log;
    for ([[maybe_unused]] int step : data::progress(std::vector{1}, {.quiet = quiet, .out = &log}))
      continue;
    return !log.str().empty();
  };
  CHECK(draws(std::nullopt) == (rank() == 0));
  CHECK(draws(false));
}

TEST_CASE("gradients that the optimizer does not hold are averaged too", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const nn::Linear layer(1, 1);
  optim::SGD sgd({layer.weight});
  const DataParallel parallel(layer, sgd);
  (layer.bias * (2 * rank() + 1)).sum().backward();
  parallel.average_gradients(1);
  CHECK_THAT(layer.bias.grad(), Equals({world_size()}));
}

TEST_CASE("buffers start from rank 0's, and follow them unless told not to", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const bool follows = GENERATE(true, false);
  nn::BatchNorm1d norm(1, {.momentum = 0.5});
  norm.running_mean.fill_(4 + rank());
  optim::SGD sgd(norm.parameters());
  const DataParallel parallel(norm, sgd, {.broadcast_buffers = follows});
  CHECK_THAT(norm.running_mean, Equals({4}));

  norm(tensor({{-1.f}, {1.f}}) + 2 * rank()).sum().backward();
  parallel.step(2);
  CHECK_THAT(norm.running_mean, Equals({follows ? 2 : 2 + rank()}));
}

TEST_CASE("dropout differs between ranks, and a checkpoint resumes it bit for bit", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  const Scratch scratch;
  const data::Dataset train = made_up_data(50);
  const bool reuses_batches = GENERATE(false, true);

  // Saves and stops after `steps`, or at the end of `last_epoch`.
  const auto run = [&](const std::string& name, int steps, int last_epoch = 3) {
    manual_seed(0);
    nn::Sequential net{nn::Linear(8, 16), nn::BatchNorm1d(16), nn::Dropout(0.5), nn::Linear(16, 3)};
    optim::Adam adam(net.parameters());
    const DataParallel parallel(net, adam);
    check_different_on_all_ranks(nn::dropout(ones({64}), 0.5));
    data::Position position;
    const data::Checkpoint checkpoint(
        shared_path(scratch, name), {{"model", net}, {"optimizer", adam}, {"position", position}});
    checkpoint.resume();
    const auto make_batches = [&] {
      return train.batches(20, share({.shuffle = true, .position = &position}));
    };
    const data::Batches reused = make_batches();
    while (position.epoch < 3) {
      for (auto [x, y] : reuses_batches ? reused : make_batches()) {
        adam.zero_grad();
        nn::cross_entropy(net(x), y).backward();
        parallel.step(x.size(0));
        if (--steps > 0) continue;
        checkpoint.save();
        return flattened(net.state_dict());
      }
      checkpoint.save();
      if (position.epoch == last_epoch) break;
    }
    return flattened(net.state_dict());
  };

  const Tensor unbroken = run("unbroken", 100);
  check_same_on_all_ranks(unbroken);
  run("broken", 100, 1);  // between two epochs
  run("broken", 2);       // in the middle of one
  run("broken", 1);       // after its last step
  CHECK_THAT(run("broken", 100), Equals(unbroken));
  CHECK(scratch.files() == (rank() == 0 ? 2 : 0));
}

TEST_CASE("a checkpoint from fewer ranks still gives each its own random numbers", "[ranks]") {
  const Scratch scratch;
  const std::string path = shared_path(scratch, "run");
  manual_seed(7);
  const data::Checkpoint checkpoint(path, {});
  CHECK_FALSE(checkpoint.resume());
  checkpoint.save();
  const bool was_alone = GENERATE(false, true);
  if (rank() == 0 && world_size() > 1) {
    StateDict state = load_safetensors(path);
    state.set("ranks.random", state["ranks.random"].narrow(0, 0, 1));
    if (was_alone) state.erase("ranks.random");
    save_safetensors(path, state);
  }
  manual_seed(8);
  CHECK(checkpoint.resume());
  CHECK((get_rng_state().seed == 7) == (rank() == 0));
  check_different_on_all_ranks(rand({8}, {.device = Device::cpu()}));
}

TEST_CASE("every rank hears of a checkpoint that cannot be written", "[ranks]") {
  const Scratch scratch;
  const data::Checkpoint checkpoint(shared_path(scratch, "no/such/folder"), {});
  CHECK_THROWS_AS(checkpoint.resume(), FileError);
  CHECK_THROWS_WITH(checkpoint.save(), Mentions("no/such/folder"));
}

TEST_CASE("ranks that name different checkpoints are told so, and write none", "[ranks]") {
  if (world_size() == 1) return;
  const Scratch scratch;  // another folder on each rank
  const data::Checkpoint checkpoint(scratch.path("run"), {});
  CHECK_THROWS_WITH(checkpoint.save(), Mentions("Checkpoint::save", "every rank must call"));
  CHECK(scratch.files() == 0);
}

TEST_CASE("after averaging, a step refuses whatever else would let the ranks drift", "[ranks]") {
  if (world_size() == 1) return;
  const DeviceGuard guard = on_my_device();
  const int change = GENERATE(range(0, 5));
  CAPTURE(change);
  nn::Linear layer(2, 1);
  optim::SGD sgd(layer.parameters(), {.lr = 0.1});
  const DataParallel parallel(layer, sgd);
  layer(rand({3, 2})).sum().backward();
  parallel.average_gradients(3);
  if (change == 0 && rank() == 1) layer.bias.set_grad({});
  if (change == 1) optim::clip_grad_norm_(layer.parameters(), 0.1 + rank());
  if (change == 2 && rank() == 1) optim::clip_grad_value_(layer.parameters(), 0.1);
  if (change == 3) sgd.set_lr(0.1 + rank());
  if (change == 4 && rank() == 1) layer.weight.requires_grad_(false);
  CHECK_THROWS_WITH(sgd.step(), Mentions("drift apart"));
  check_same_on_all_ranks(layer.weight.detach());
}

TEST_CASE("LBFGS keeps the ranks together, or refuses", "[ranks]") {
  const DeviceGuard guard = on_my_device();
  nn::Linear layer(2, 1);
  optim::LBFGS lbfgs(layer.parameters(),
                     {.max_iter = 3, .line_search_fn = optim::LineSearch::strong_wolfe});
  const DataParallel parallel(layer, lbfgs);
  const auto step = [&](bool averages_gradients, bool averages_loss) {
    lbfgs.step([&] {
      lbfgs.zero_grad();
      const Tensor loss = (layer(full({1, 2}, 1.0 + rank())) - 5).square().sum();
      loss.backward();
      if (averages_gradients) parallel.average_gradients(1);
      Tensor result = loss.detach().clone();
      if (averages_loss) all_reduce(result, ReduceOp::avg);
      return result;
    });
  };
  if (world_size() > 1) {
    CHECK_THROWS_AS(step(false, true), DistributedError);
    CHECK_THROWS_AS(step(true, false), DistributedError);
  }
  step(true, true);
  check_same_on_all_ranks(layer.weight.detach());
}
