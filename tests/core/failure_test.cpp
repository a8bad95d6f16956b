// Errors that come late: what could not be computed is never read, and training goes on after it.
#include <future>
#include <thread>

#include "one_of.hpp"
#include "scratch.hpp"
#include "tensor_impl.hpp"
#include "testing.hpp"

namespace {

// Runs `work` on a thread of its own, on this thread's device.
template <class Work>
auto on_another_thread(const Work& work) {
  const Device device = current_device();
  return std::async(std::launch::async,
                    [&] {
                      const DeviceGuard guard(device);
                      return work();
                    })
      .get();
}

// Where an error comes at once, or at the end of a compiled call, this is where it is thrown.
template <class Work>
void and_wait(const Work& work) {
  work();
  synchronize();
}

// Whether work after a bad value is skipped. A GPU has run it by the time that anyone knows.
bool skips_after_faults() {
  return !current_device().is_cuda() && std::getenv("WICK_SERVER_DEVICE") == nullptr;
}

Tensor too_large() { return ones({1}).expand({int64_t{1} << 44}).cumsum(0); }

// A scalar that could not be computed, with its error already reported.
Tensor lost_scalar() {
  Tensor lost;
  CHECK_THROWS_AS(and_wait(compile([&] { lost = too_large().sum(); })), OutOfMemoryError);
  return lost;
}

int64_t steps_of(const optim::Optimizer& optimizer, const std::string& name) {
  return optimizer.state_dict()[name + ".step"].item<int64_t>();
}

}  // namespace

TEST_CASE("a tensor that was never computed throws at every read, until all of it is written") {
  Tensor x;
  const int how = GENERATE(0, 1, 2, 3);
  const auto make = compile([&] {
    const Tensor bad = too_large().narrow(0, 0, 2);
    if (how == 0) x = bad * 2;
    if (how == 1) x = cat({ones({1}), bad.narrow(0, 0, 1)});
    if (how == 3) x = cat({ones({1}), (bad.sum(0, true) * 2).add_(1)});
    if (how == 2) x = empty({2}).copy_(bad);
  });
  CHECK_THROWS_AS(and_wait(make), OutOfMemoryError);

  const auto never_computed = Mentions("never computed", "cumsum", "memory");
  for (int i = 0; i < 2; ++i) CHECK_THROWS_WITH(x.to_vector<float>(), never_computed);
  CHECK_THROWS_WITH(on_another_thread([&] { return x[0].item<float>(); }), never_computed);
  CHECK_THROWS_WITH((x + 1).sum().item<float>(), never_computed);
  CHECK_THROWS_WITH(compile([&] { return x + 1; })().cpu(), never_computed);
  CHECK_THROWS_WITH(to_string(x), never_computed);
  CHECK_THROWS_WITH(save_safetensors(Scratch().path("x"), {{"x", x}}), never_computed);

  x[0].fill_(1);
  CHECK_THROWS_WITH(x.to_vector<float>(), never_computed);
  GENERATE(false, true) ? compile([&] { return x.fill_(3); })() : x.fill_(3);
  CHECK_THAT(x, Equals({3, 3}));
}

TEST_CASE("an update from a lost tensor is an error, and leaves its target as it was") {
  const Tensor lost = lost_scalar();
  const Tensor weight = ones({2});
  const std::function<void()> update = one_of<std::function<void()>>(
      {[&] { weight -= lost; }, [&] { weight.copy_(lost); }, [&] { weight[1] = lost; },
       [&] { weight.index_put_(tensor({0}), lost); }});
  CHECK_THROWS_AS(and_wait(update), OutOfMemoryError);
  CHECK_THROWS_AS(and_wait(compile(update)), OutOfMemoryError);
  CHECK_THAT(weight, Equals({1, 1}));
}

TEST_CASE("a gradient that lacks the share of one slice is lost, and not merely stale") {
  const Tensor lost = lost_scalar();
  const Tensor x = ones({2}).requires_grad_();
  CHECK_THROWS_AS(and_wait(compile([&] { (x[0] * lost + x[1]).backward(); })), OutOfMemoryError);
  CHECK_THROWS_WITH(x.grad().to_vector<float>(), Mentions("never computed"));
}

TEST_CASE("a backward pass that fails adds to no gradient") {
  const Tensor lost = lost_scalar();
  const Tensor a = ones({1}).requires_grad_();
  const Tensor b = ones({1}).requires_grad_();
  const auto pass = compile([&](const Tensor& factor) { (a + b * factor).backward(); });
  pass(ones({}));
  CHECK_THROWS_AS(and_wait([&] { pass(lost); }), OutOfMemoryError);
  pass(ones({}));
  CHECK_THAT(cat({a.grad(), b.grad()}), Equals({2, 2}));
}

TEST_CASE("a step is all or nothing, and one that is skipped does not count") {
  const Tensor lost = lost_scalar();
  const bool is_compiled = GENERATE(false, true);
  const int steps_before = GENERATE(0, 2);
  const auto train = [&](int failures) {
    const Tensor a = ones({2}).requires_grad_();
    const Tensor b = ones({2}).requires_grad_();
    optim::Adam adam({Parameter(a, "a")}, {.lr = 0.1});
    adam.add_param_group({Parameter(b, "b")}, {.lr = 0.2});
    const auto plain = [&](const Tensor& factor) {
      adam.zero_grad();
      (a * a).sum().backward();
      (b * b * factor).sum().backward();
      adam.step();
    };
    const std::function<void(const Tensor&)> step =
        is_compiled ? std::function<void(const Tensor&)>(compile(plain)) : plain;
    for (int i = 0; i < steps_before; ++i) step(ones({}));
    const auto fail_often = [&] {
      for (int i = 0; i < failures; ++i) step(lost);
    };
    if (failures > 0) CHECK_THROWS_AS(and_wait(fail_often), OutOfMemoryError);
    CHECK(steps_of(adam, "a") == steps_before);
    step(ones({}));
    CHECK(steps_of(adam, "b") == steps_before + 1);
    return cat({a, b}).detach();
  };
  CHECK_THAT(train(3), Equals(train(0)));
}

TEST_CASE("an optimizer starts afresh if the host had no memory to compute its first steps") {
  const DeviceGuard guard(Device::cpu());
  const Tensor p = ones({2}).requires_grad_();
  optim::Adam adam({Parameter(p, "p")}, {.lr = 0.1});
  p.sum().backward();
  adam.step();
  adam.step();
  // This is what a compiled call that held both steps does to its new storages after a bad_alloc.
  const StateDict state = adam.state_dict();
  for (const char* name : {"p.exp_avg", "p.exp_avg_sq"}) view_of(state[name]).storage->abandon();
  adam.step();
  CHECK(steps_of(adam, "p") == 1);
  CHECK_THAT(p, AllClose({0.7, 0.7}));
}

TEST_CASE("a step whose state does not fit leaves no trace") {
  // An expanded gradient and an unwritten parameter take no memory, so the state is first to ask.
  const Tensor small = ones({2}).requires_grad_();
  const Tensor huge = empty({int64_t{1} << 44}).requires_grad_();
  optim::Adam adam({Parameter(small, "small")}, {.lr = 0.1});
  adam.add_param_group({Parameter(huge, "huge")}, {});
  const auto step = compile([&](bool with_huge) {
    adam.zero_grad();
    small.sum().backward();
    if (with_huge) huge.sum().backward();
    adam.step();
  });
  CHECK_THROWS_AS(and_wait([&] { step(true); }), OutOfMemoryError);
  step(false);
  CHECK_THAT(small, AllClose({0.9, 0.9}));
  CHECK(steps_of(adam, "small") == 1);
  CHECK(steps_of(adam, "huge") == 0);
}

TEST_CASE("after a bad label, a save from any thread throws, unless the call itself has") {
  nn::Linear net(2, 3);
  const Tensor before = net.weight.detach().clone();
  optim::Adam adam(net.parameters());
  const auto step = compile([&](const Tensor& labels) {
    adam.zero_grad();
    nn::cross_entropy(net(ones({3, 2})), labels).backward();
    adam.step();
  });
  const Scratch scratch;
  const auto save = [&] { save_safetensors(scratch.path("net"), net.state_dict()); };
  const auto bad_label = Mentions("cross_entropy", "label 3");
  if (current_device().is_cpu()) {
    CHECK_THROWS_WITH(step(tensor({1, 2, 3})), bad_label);
  } else {
    step(tensor({1, 2, 3}));
    CHECK_THROWS_WITH(on_another_thread(save), bad_label);
    CHECK(!std::filesystem::exists(scratch.path("net")));
  }
  CHECK_NOTHROW(save());  // it has been reported once
  if (skips_after_faults()) {
    CHECK_THAT(net.weight, Equals(before));
    CHECK(steps_of(adam, "weight") == 0);
  }
}

TEST_CASE("every failed check of values invalidates its op's result and gradient") {
  const Tensor x = full({2, 2}, 0.5).requires_grad_();
  const Tensor bad = tensor({0, 2});
  const std::function<Tensor()> op = one_of<std::function<Tensor()>>(
      {[&] { return x.index_select(0, bad); }, [&] { return x[bad]; },
       [&] { return x.gather(1, bad.view({2, 1})); },
       [&] { return nn::cross_entropy(x, bad, {.label_smoothing = 0.1}); },
       [&] { return nn::binary_cross_entropy(x, full({2, 2}, 2.0)); },
       [&] { return nn::binary_cross_entropy(x * 4, zeros({2, 2})); },
       [&] { return x * nn::one_hot(bad, 2); }, [&] { return x * floor_divide(bad, bad); }});
  const bool reads_gradient = GENERATE(false, true);

  // The thread ends without a read. On the CPU it has had the error; elsewhere nobody has.
  Tensor y;
  const auto work = compile([&] {
    y = op();
    y.sum().backward();
  });
  if (current_device().is_cpu()) {
    CHECK_THROWS_AS(on_another_thread(work), Error);
  } else {
    on_another_thread(work);
  }
  CHECK_THAT(bad, Equals({0, 2}));
  CHECK_THROWS_AS((reads_gradient ? x.grad() : y).to_vector<float>(), Error);
}

TEST_CASE("of two threads on one device, the one that looks up a bad token gets the error") {
  const Tensor table = arange(6.0).view({3, 2});
  const Tensor tokens = tensor({{1}, {7}});
  const bool is_compiled = GENERATE(false, true);
  const auto plain = [&](int row) { return nn::embedding(tokens[row], table); };
  const auto compiled = compile(plain);
  const auto look_up = [&](int row) { return is_compiled ? compiled(row) : plain(row); };
  for (int i = 0; i < 3; ++i) look_up(0);

  const auto both = [&] {
    const Tensor mine = look_up(1);
    CHECK(on_another_thread([&] { return look_up(0).to_vector<float>(); }) ==
          std::vector{2.F, 3.F});
    CHECK_NOTHROW(on_another_thread([] { synchronize(); }));
    mine.to_vector<float>();
  };
  CHECK_THROWS_WITH(both(), Mentions("embedding", "7"));
  CHECK_NOTHROW(synchronize());
}

TEST_CASE("a bad token does not invalidate the good results around it, for any other thread") {
  const Tensor table = arange(3.0).view({3, 1});
  const auto all = [&] {
    const Tensor before = nn::embedding(tensor({1}), table);
    const Tensor bad = nn::embedding(tensor({7}), table);
    const Tensor after = nn::embedding(tensor({2}), table);
    for (int i = 0; i < 70; ++i) {
      REQUIRE(on_another_thread([&] {
                return before.item<int>() + after.item<int>() +
                       nn::embedding(tensor({0}), table).item<int>();
              }) == 3);
    }
    bad.item<float>();
  };
  CHECK_THROWS_WITH(all(), Mentions("embedding", "7"));
}

TEST_CASE("a failure behind another exception waits for the next read") {
  const Tensor weight = ones({1});
  const auto fails_twice = compile([&] {
    weight += too_large().sum();
    throw std::logic_error("the user's own");
  });
  CHECK_THROWS_AS(fails_twice(), std::logic_error);
  CHECK_THROWS_AS(weight.item<float>(), OutOfMemoryError);
  CHECK(weight.item<float>() == 1);
}
