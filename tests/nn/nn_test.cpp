#include <sstream>
#include <thread>

#include "testing.hpp"

namespace {

struct Net : nn::Module {
  nn::Linear& hidden = add("hidden", nn::Linear(4, 8));
  nn::BatchNorm1d& norm = add("norm", nn::BatchNorm1d(8));
  nn::Linear& out = add("out", nn::Linear(8, 3, {.bias = false}));
  Tensor forward(const Tensor& x) override { return out(norm(hidden(x)).relu()); }
};

struct Forgetful : nn::Module {
  nn::Linear& added = add("added", nn::Linear(2, 2));
  nn::Sequential forgotten{nn::Linear(2, 2), nn::ReLU()};
  Tensor forward(const Tensor& x) override { return forgotten(added(x)); }
};

// An RNN cell: a tensor and a state go in, and a state comes out.
struct Memory {
  Tensor h;
  int steps = 0;
};
struct Cell : nn::ModuleOf<Cell> {
  nn::Linear& mix = add("mix", nn::Linear(2, 1));
  Memory forward(const Tensor& x, const Memory& before) {
    return {mix(cat({x, before.h}, 1)), before.steps + 1};
  }
};

struct Recurrent : nn::Module {
  Cell& cell = add("cell", Cell());
  Tensor forward(const Tensor& sequence) override {
    Memory memory = cell(sequence[0], {.h = zeros({1, 1})});
    for (int64_t t = 1; t < sequence.size(0); ++t) memory = cell(sequence[t], memory);
    return memory.h;
  }
};

struct Scaled : nn::ModuleOf<Scaled> {
  Tensor forward(const Tensor& x, double scale = 2) { return x * scale; }
};

struct Twice : nn::ModuleOf<Twice> {
  auto forward(const auto& x) { return x + x; }
};

// Names that a user may well choose, and that Module must not hide from a subclass.
struct State {
  int steps = 3;
};
enum class Role : std::uint8_t { actor, critic };
int convert(int steps) { return 2 * steps; }
int collect(int steps) { return steps + 1; }

std::vector<std::string> names_of(const StateDict& state) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : state) names.push_back(name);
  return names;
}

std::string names_in(const StateDict& state) {
  std::string names;
  for (const auto& [name, tensor] : state) names += name + ' ';
  return names;
}

}  // namespace

TEST_CASE("a module's state has PyTorch's names") {
  const nn::Sequential net{nn::Flatten(), nn::Sequential{Net(), nn::LayerNorm(3)}};
  CHECK(names_of(net.state_dict()) ==
        std::vector<std::string>{"1.0.hidden.weight", "1.0.hidden.bias", "1.0.norm.weight",
                                 "1.0.norm.bias", "1.0.norm.running_mean", "1.0.norm.running_var",
                                 "1.0.norm.num_batches_tracked", "1.0.out.weight", "1.1.weight",
                                 "1.1.bias"});
  CHECK(net.parameters().size() == 7);
  CHECK(net.named_buffers().size() == 3);
  CHECK(to_string(nn::Sequential{nn::Linear(2, 3), nn::Sequential{nn::Dropout(0.1)}}) ==
        "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=true)\n"
        "  (1): Sequential(\n    (0): Dropout(p=0.1)\n  )\n) with 9 parameters");
}

TEST_CASE("a seed gives the same weights under every compiler") {
  manual_seed(0);
  const nn::Linear first(3, 3);
  manual_seed(0);
  const nn::Sequential net{nn::Linear(3, 3), nn::Linear(3, 3)};
  CHECK_THAT(net.at<nn::Linear>(0).weight, Equals(first.weight));
  CHECK(names_of(nn::Sequential{net}.state_dict()) == names_of(net.state_dict()));
  CHECK(names_of(nn::Sequential({nn::Sequential::Item(net)}).state_dict()) ==
        names_of(net.state_dict()));
  STATIC_REQUIRE_FALSE(std::is_constructible_v<nn::Sequential, nn::Linear, nn::Linear>);
}

TEST_CASE("initial weights have the stated spread") {
  manual_seed(0);
  const Tensor w = nn::Linear(400, 100).weight;
  CHECK_THAT(w.abs().max() * 20, AllClose(1, 1e-3));
  const auto deviation_is = [&](double expected) {
    return std::fabs(w.std().item<double>() / expected - 1) < 0.02;
  };
  nn::init::xavier_uniform_(w);
  CHECK(deviation_is(std::sqrt(2.0 / 500)));
  nn::init::xavier_normal_(w, 2);
  CHECK(deviation_is(2 * std::sqrt(2.0 / 500)));
  nn::init::kaiming_uniform_(w);
  CHECK(deviation_is(std::sqrt(2.0 / 400)));
  nn::init::kaiming_normal_(w, {.mode = nn::init::Fan::out});
  CHECK(deviation_is(std::sqrt(2.0 / 100)));
  CHECK(w.is_leaf());
}

TEST_CASE("an error says which layer it came from") {
  nn::Sequential net{nn::Linear(4, 4), nn::Sequential{nn::ReLU(), nn::Linear(5, 2)}};
  CHECK_THROWS_WITH(net(ones({3, 4})),
                    Mentions("linear:", "[3, 4]", "[2, 5]", "module 1.1 (Linear)"));
  CHECK_THROWS_WITH(net(ones({3, 2, 2})), Mentions("flatten(1)"));
  CHECK_THROWS_WITH(net(ones({3, 4}, kFloat64)), Mentions("float64", "module 0 (Linear)"));
  CHECK_THROWS_WITH(nn::mse_loss(ones({3, 1}), ones({3})), Mentions("[3, 1]", "[3]"));
}

TEST_CASE("a bad label is reported, and later work is unharmed") {
  const Tensor logits = zeros({2, 3});
  CHECK_THROWS_WITH(nn::cross_entropy(logits, tensor({0, 3})).item<float>(),
                    Mentions("cross_entropy", "label 3", "3 classes"));
  CHECK_THROWS_WITH(nn::nll_loss(logits, tensor({-1, 0})).item<float>(),
                    Mentions("nll_loss", "label -1"));
  CHECK_THROWS_WITH(finish(nn::Embedding(5, 2)(tensor({-1}))), Mentions("embedding", "index -1"));
  CHECK_THROWS_WITH(finish(nn::binary_cross_entropy(tensor({1.5}), tensor({1.0}))),
                    Mentions("1.5", "probability"));
  CHECK_THAT(nn::CrossEntropyLoss()(logits, tensor({0, 2})), AllClose(std::log(3.0)));
}

TEST_CASE("a layer that was never added is reported when it is used") {
  Forgetful net;
  CHECK_THROWS_WITH(net(ones({1, 2})),
                    Mentions("Sequential", "Forgetful", "never added", "0.weight"));
  net.forgotten.requires_grad_(false);
  CHECK(net(ones({1, 2})).shape() == Dims{1, 2});
}

TEST_CASE("dropout and batch norm follow the mode") {
  manual_seed(0);
  nn::Sequential net{nn::Dropout(0.25), nn::Identity()};
  const Tensor dropped = net(ones({10000}));
  CHECK_THAT(stack({dropped.min(), dropped.max(), dropped.mean()}),
             AllClose({0.0, 4.0 / 3, 1.0}, 0.01));
  net.eval();
  CHECK_THAT(net(ones({3})), Equals({1, 1, 1}));
  CHECK_THAT(nn::dropout(tensor({kInf}), 1), Equals({0}));

  nn::BatchNorm1d norm(1, {.eps = 0, .momentum = 1});
  CHECK_THAT(norm(tensor({{1.0}, {3.0}})), AllClose({{-1}, {1}}));
  norm.eval();
  CHECK_THAT(norm(tensor({{4.0}})), AllClose({{std::sqrt(2.0)}}));
  CHECK_THAT(norm.num_batches_tracked, Equals(1));
}

TEST_CASE("loading checks everything before it changes anything") {
  const Net net;
  const Tensor before = net.hidden.weight.detach().clone();
  StateDict state = Net().state_dict();
  const Tensor wanted = state["hidden.weight"];
  state.set("out.weight", zeros({3, 9}));
  state.set("extra", zeros({1}));
  state.erase("norm.bias");
  CHECK_THROWS_WITH(net.load_state_dict(state),
                    Mentions("'out.weight' is [3, 9] but should be [3, 8]",
                             "'extra' is not expected", "'norm.bias' is missing"));
  CHECK_THAT(net.hidden.weight, Equals(before));

  state.set("out.weight", zeros({3, 8}, {DType::float64, Device::cpu()}));
  state.erase("extra");
  state.set("norm.bias", net.hidden.bias);
  const Tensor old_bias = net.hidden.bias.detach().clone();
  net.load_state_dict(state);
  CHECK_THAT(net.hidden.weight, Equals(wanted));
  CHECK_THAT(net.norm.bias, Equals(old_bias));
  CHECK(net.out.weight.dtype() == DType::float32);
}

TEST_CASE("a tied weight is listed once, stepped once, and still tied after loading") {
  nn::Sequential net{nn::Linear(1, 1, {.bias = false}), nn::Linear(1, 1, {.bias = false})};
  const Tensor w = net.at<nn::Linear>(1).weight = net.at<nn::Linear>(0).weight;
  net.load_state_dict({{"0.weight", ones({1, 1})}, {"1.weight", ones({1, 1})}});
  REQUIRE(net.parameters().size() == 1);

  optim::SGD sgd({w, w}, {.lr = 0.1});
  w.set_grad(ones({1, 1}));
  sgd.step();
  CHECK_THAT(net(ones({1, 1})), AllClose({{0.81}}));
  CHECK_THROWS_WITH(net.load_state_dict({{"0.weight", ones({1, 1})}, {"1.weight", zeros({1, 1})}}),
                    Mentions("tied"));
}

TEST_CASE(
    "threads that train separate models, or share one without gradients, get the lone results") {
  const Device device = current_device();
  const auto train = [device](uint64_t seed) {
    const DeviceGuard guard(device);
    manual_seed(seed);
    nn::Sequential net{nn::Linear(64, 300), nn::Dropout(0.1), nn::ReLU(), nn::Linear(300, 2)};
    optim::Adam adam(net.parameters());
    const auto step = compile([&] {
      adam.zero_grad();
      net(randn({64, 64})).square().mean().backward();
      adam.step();
    });
    for (int i = 0; i < 5; ++i) step();
    return net.parameters()[0].to_vector<float>();
  };
  Net shared;
  shared.eval();
  const Tensor x = randn({50, 4});
  const auto predict = compile([&] {
    const NoGradGuard no_grad;
    return shared(x);
  });

  constexpr int kThreads = 4;
  std::vector<std::vector<float>> weights(kThreads);
  std::vector<std::vector<float>> predictions(kThreads);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int t = 0; t < kThreads; ++t) {
      threads.emplace_back([&, t] {
        weights[t] = train(t);
        for (int i = 0; i < 50; ++i) predictions[t] = predict().to_vector<float>();
      });
    }
  }
  for (int t = 0; t < kThreads; ++t) {
    CHECK(weights[t] == train(t));
    CHECK(predictions[t] == predict().to_vector<float>());
  }
}

TEST_CASE("a layer that is used in two places goes by the right name in each") {
  const nn::Linear layer(2, 3);
  const nn::Sequential first{layer};
  nn::Sequential second{layer, nn::ReLU(), layer};
  CHECK_THROWS_WITH(second(ones({1, 2})), Mentions("module 2 (Linear)"));
  CHECK_THROWS_WITH((nn::Sequential{second[0], second[1]}), Mentions("at<Linear>"));
}

TEST_CASE("a layer that was never added may be tied, or have an optimizer of its own") {
  Forgetful net;
  const optim::SGD sgd(net.parameters());
  CHECK_THROWS_WITH(net(ones({1, 2})), Mentions("never added"));
  SECTION("tied") {
    net.forgotten.at<nn::Linear>(0).weight = net.added.weight;
    net.forgotten.at<nn::Linear>(0).bias = net.added.bias;
    CHECK(net(ones({1, 2})).requires_grad());
  }
  SECTION("trained apart") {
    const optim::SGD its_own(net.forgotten.parameters());
    CHECK(net(ones({1, 2})).requires_grad());
  }
}

TEST_CASE("a layer that eval() could not reach is reported") {
  nn::Dropout dropout;
  nn::Function outer([&](const Tensor& x) { return dropout(x); });
  outer.eval();
  CHECK_THROWS_WITH(outer(ones({1})), Mentions("Dropout", "eval()"));
}

TEST_CASE("gradients may pass through a model or a tensor that nothing trains") {
  struct Head : nn::Module {
    Tensor& weight = add_parameter("weight", zeros({1}));
    Tensor probe = ones({1}).requires_grad_();
    Tensor forward(const Tensor& x) override { return x * weight * probe; }
  };
  nn::Linear backbone(1, 1);
  nn::Sequential critic{nn::Linear(1, 1)};
  for (const Tensor& p : backbone.parameters()) nn::init::ones_(p);
  for (const Tensor& p : critic.parameters()) nn::init::ones_(p);

  Head head;
  optim::SGD sgd(head.parameters(), {.lr = 1});
  for (int step = 1; step <= 4; ++step) {
    sgd.zero_grad();
    critic(head(backbone(ones({1, 1})))).sum().backward();
    sgd.step();
    CHECK_THAT(head.weight, Equals({-2 * step}));
  }
  CHECK_THAT(backbone.weight, Equals({{1}}));
}

TEST_CASE("a replaced layer is the one that runs, is listed and is saved") {
  nn::Sequential net{nn::Linear(1, 1), nn::ReLU(), nn::Linear(1, 5)};
  const nn::Sequential copy = net;
  STATIC_REQUIRE_FALSE(std::is_assignable_v<decltype(net[2]), nn::Linear>);
  STATIC_REQUIRE_FALSE(std::is_assignable_v<decltype(net[1]), nn::Tanh>);
  STATIC_REQUIRE_FALSE(std::is_assignable_v<decltype(net[1]), decltype(net[0])>);

  net.replace(1, nn::Tanh());
  net.replace(2, nn::Linear(1, 2, {.bias = false}));
  net.load_state_dict(
      {{"0.weight", ones({1, 1})}, {"0.bias", zeros({1})}, {"2.weight", tensor({{1.0}, {2.0}})}});
  CHECK_THAT(net(tensor({{-1.0}})), AllClose({{std::tanh(-1.0), 2 * std::tanh(-1.0)}}));
  CHECK(copy.parameters().size() == 3);
  CHECK_THAT(to_string(copy), Mentions("(1): Tanh"));

  net.replace(0, nn::Sequential{net.at<nn::Linear>(0), nn::Linear(7, 1)});
  CHECK_THROWS_WITH(net(ones({1, 1})), Mentions("module 0.1 (Linear)"));
  CHECK_THROWS_AS(net.replace(3, nn::ReLU()), IndexError);
  CHECK_THROWS_WITH(net.replace(0, net), Mentions("part of itself"));
}

TEST_CASE("assigning to a layer as its own class replaces it, under its old name") {
  nn::Sequential net{nn::ReLU(), nn::Dropout(0), nn::Sequential{nn::Linear(1, 1)}};
  net.at<nn::Dropout>(1) = nn::Dropout(1);
  net.at<nn::Sequential>(2) = nn::Sequential{nn::Identity(), nn::Linear(2, 1, {.bias = false})};
  CHECK(names_of(net.state_dict()) == std::vector<std::string>{"2.1.weight"});
  CHECK_THAT(net(ones({1, 2})), Equals({{0}}));
  CHECK_THROWS_WITH(net(ones({1, 3})), Mentions("module 2.1 (Linear)"));

  CHECK_THROWS_WITH(net.at<nn::Function>(0) = nn::Tanh(), Mentions("ReLU", "Tanh", "replace"));
  CHECK_THROWS_WITH(net.at<nn::Sequential>(2) = net, Mentions("part of itself"));
  net = nn::Sequential{nn::Identity()};
  CHECK_THAT(net(tensor({-1.0})), Equals({-1}));
}

TEST_CASE("a tied weight loads from any one of its names") {
  const nn::Sequential net{nn::Embedding(2, 1), nn::Linear(1, 2, {.bias = false})};
  net.at<nn::Linear>(1).weight = net.at<nn::Embedding>(0).weight;
  const std::string name = GENERATE("0.weight", "1.weight");
  net.load_state_dict({{name, tensor({{3.0}, {4.0}})}});
  CHECK_THAT(net.at<nn::Embedding>(0).weight, Equals({{3}, {4}}));
  CHECK_THAT(net.at<nn::Linear>(1).weight, Equals({{3}, {4}}));
  CHECK_THROWS_WITH(net.load_state_dict({}), Mentions("'0.weight' is missing"));
  CHECK_THROWS_WITH(net.load_state_dict({{name, ones({3, 1})}}), Mentions("[3, 1]"));
}

TEST_CASE("a module may use types and functions of any ordinary name") {
  struct Agent : nn::Module {
    State state;
    Role role = Role::critic;
    Tensor forward(const Tensor& x) override { return x * collect(convert(state.steps)); }
  };
  CHECK_THAT(Agent()(ones({1})), Equals({7}));
}

TEST_CASE("a parameter can be replaced only by something that will be trained") {
  const nn::Linear layer(2, 1);
  layer.weight = ones({1, 2});
  CHECK_THROWS_WITH(layer.parameters(), Mentions("'weight'", "requires_grad_()"));
  layer.weight.requires_grad_();
  CHECK(layer.parameters("a.")[0].name == "a.weight");

  std::vector<Parameter> both = layer.parameters();
  both.push_back(nn::Linear(1, 1).parameters()[0]);
  CHECK_THROWS_WITH(optim::SGD(both), Mentions("'weight'", "prefix"));
}

TEST_CASE("named parameters are the module's own, and initialisers write to them") {
  const nn::Sequential net{nn::Linear(2, 1), nn::BatchNorm1d(1)};
  const StateDict named = net.named_parameters();
  CHECK(named.size() == 4);  // and no buffers
  nn::init::ones_(named["0.weight"]);
  nn::init::zeros_(named["0.bias"]);
  CHECK_THAT(net.parameters()[0], Equals({{1, 1}}));
  CHECK_THAT(net.parameters()[1], Equals({0}));
}

TEST_CASE("a module of a tensor and a state is a part like any other") {
  Recurrent net;
  net.load_state_dict({{"cell.mix.weight", tensor({{1.0, 10.0}})}, {"cell.mix.bias", zeros({1})}});
  const Tensor y = net(tensor({1.0, 2.0, 3.0}).view({3, 1, 1}));
  CHECK_THAT(y, Equals({{123}}));
  y.backward();
  CHECK_THAT(net.cell.mix.bias.grad(), Equals({111}));
  CHECK_THAT(to_string(net), Mentions("(cell): Cell(\n    (mix): Linear("));

  Cell copy = net.cell;
  const auto [h, steps] = copy(ones({1, 1}), {ones({1, 1}), 4});
  CHECK_THAT(h, Equals({{11}}));
  CHECK(steps == 5);
  net.eval();
  CHECK_FALSE(copy.is_training());
}

TEST_CASE("a module keeps its name in errors and traces, whatever its forward takes") {
  Recurrent net;
  CHECK_THROWS_WITH(net(ones({1, 2, 1})), Mentions("cat:", "module cell (Cell)"));
  CHECK_THROWS_WITH(net(ones({1, 1, 2})), Mentions("linear:", "module cell.mix (Linear)"));
  const Trace trace;
  net(ones({1, 1, 1}));
  std::ostringstream text;
  text << trace;
  CHECK_THAT(text.str(), Mentions("\n  cell (Cell)\n", "\n    cell.mix (Linear)\n"));
}

TEST_CASE("a layer that was never added is reported, whatever either forward takes") {
  struct Siamese : nn::ModuleOf<Siamese> {
    nn::Linear tower{2, 2};
    Tensor forward(const Tensor& a, const Tensor& b) { return tower(a) - tower(b); }
  };
  CHECK_THROWS_WITH(Siamese()(ones({2}), ones({2})), Mentions("Linear", "Siamese", "never added"));
  Cell cell;
  nn::Function outer([&](const Tensor& x) { return cell(x, {x}).h; });
  CHECK_THROWS_WITH(outer(ones({1, 1})), Mentions("Cell", "never added", "mix.weight"));
}

TEST_CASE("forward may have overloads and defaults, and take and return anything") {
  struct Overloaded : nn::ModuleOf<Overloaded> {
    std::tuple<Tensor, Tensor> forward(const Tensor& x) { return {x, -x}; }
    int forward() { return 7; }
    void forward(int& counter) { ++counter; }
    int forward(std::unique_ptr<int> owned) { return *owned; }
  };
  Overloaded net;
  CHECK_THAT(std::get<1>(net(ones({1}))), Equals({-1}));
  int counter = net();
  net(counter);
  CHECK(net(std::make_unique<int>(counter)) == 8);

  const Tensor x = ones({1});
  CHECK_THAT(Scaled()(x), Equals({2}));
  CHECK_THAT(Scaled()(x, 3.0), Equals({3}));
  CHECK_THAT(Scaled()(x, 4), Equals({4}));

  struct Sum : nn::ModuleOf<Sum> {
    Tensor forward(const std::vector<Tensor>& terms, Tensor start = zeros({1}),
                   const Dims& shape = {1}, nn::LinearOptions options = {}) const {
      return (start + stack(terms).sum(0) + (options.bias ? 10 : 0)).view(shape);
    }
  };
  Sum sum;
  CHECK_THAT(sum({x, x}), Equals({12}));
  CHECK_THAT(sum({x, x}, x, {1, 1}), Equals({{13}}));
  CHECK_THAT(sum({x, x}, x, {1}, {.bias = false}), Equals({3}));
}

TEST_CASE("a Sequential runs any module that maps a tensor to a tensor, and explains the others") {
  nn::Sequential net{Scaled(), nn::ReLU(), Scaled()};
  CHECK_THAT(net(ones({1})), Equals({4}));
  net.append(Cell());
  CHECK_THROWS_WITH(net(ones({1, 1})), Mentions("Sequential", "Cell", "one tensor"));
  CHECK(net.at<Cell>(3)(ones({1, 1}), {ones({1, 1})}).steps == 1);
  CHECK_THROWS_WITH(net[3], Mentions("at<Cell>(3)"));

  struct Halves : nn::ModuleOf<Halves> {
    std::pair<Tensor, Tensor> forward(const Tensor& x) { return {x[0], x[1]}; }
  };
  CHECK_THROWS_WITH(nn::Sequential{Halves()}(ones({2})), Mentions("Halves", "returns one"));
}

TEST_CASE("a module may define its own call, or be a container of any modules") {
  struct Parallel : nn::Module {
    Parallel() {
      for (const auto& layer : {hold(nn::ReLU()), hold(nn::Linear(1, 1))}) {
        add(std::to_string(part_count()), layer);
      }
    }
    Tensor operator()(const Tensor& a, const Tensor& b) {
      const Module::Call call(*this);
      return part(0)(a) + part(1)(b);
    }
  };
  Parallel net;
  CHECK(net(ones({1}), ones({1})).requires_grad());
  CHECK_THROWS_WITH(net(ones({1}), ones({2})), Mentions("module 1 (Linear)"));
}

TEST_CASE("a reference to a layer outlasts its replacement, and still means the old layer") {
  nn::Sequential net{nn::Sequential{nn::Linear(1, 2), nn::ReLU()}, nn::Identity()};
  nn::Linear& old = net.at<nn::Sequential>(0).at<nn::Linear>(0);
  const Tensor& old_weight = old.weight;
  SECTION("replaced") { net.at<nn::Sequential>(0).replace(0, nn::Linear(1, 3)); }
  SECTION("its parent replaced") { net.replace(0, nn::Linear(1, 3)); }
  SECTION("its parent assigned to") { net.at<nn::Sequential>(0) = {nn::Linear(1, 3), nn::Tanh()}; }
  CHECK(net(ones({1})).shape() == Dims{3});
  CHECK(net.parameters().size() == 2);
  CHECK(old(ones({1})).shape() == Dims{2});
  CHECK(old_weight.shape() == Dims{2, 1});
}

TEST_CASE("a model that still calls a layer that it replaced is told so") {
  struct Classifier : nn::Module {
    nn::Sequential& layers = add("layers", nn::Sequential{nn::Linear(1, 1)});
    nn::Linear& head = layers.at<nn::Linear>(0);
    Tensor forward(const Tensor& x) override { return head(x); }
  };
  Classifier net;
  net.layers.replace(0, net.head);
  CHECK(net(ones({1})).requires_grad());
  net.layers.replace(0, nn::Linear(1, 3));
  CHECK_THROWS_WITH(net(ones({1})), Mentions("Linear", "Classifier", "would not be trained"));
}

TEST_CASE("a frozen parameter is still a parameter, and can be tied") {
  const nn::Linear frozen(1, 1);
  frozen.requires_grad_(false);
  frozen.to(DType::float64);
  const nn::Linear other(1, 1);
  other.weight = frozen.weight;
  other.requires_grad_();
  CHECK(frozen.parameters()[0].requires_grad());
}

namespace {

struct Add : nn::ModuleOf<Add> {
  static constexpr bool kForwardIsVirtual = true;
  virtual Tensor forward(const Tensor& a, const Tensor& b) { return a + b; }
};

}  // namespace

TEST_CASE("forward may be a template, or virtual for a subclass to override") {
  struct Subtract : Add {
    Tensor forward(const Tensor& a, const Tensor& b) override { return a - b; }
  };
  struct Thrice : Twice {
    static int forward(int x) { return 3 * x; }
  };
  CHECK_THROWS_WITH(Thrice()(1), Mentions("Thrice", "forward of Twice", "virtual"));
  CHECK_THAT(Subtract()(ones({1}), ones({1})), Equals({0}));
  CHECK(Twice()(3) == 6);
  CHECK_THAT(nn::Sequential{Twice()}(ones({1})), Equals({2}));
}

TEST_CASE("layers' weights have PyTorch's names and shapes") {
  const StateDict lstm =
      nn::LSTM(3, 5, {.num_layers = 2, .bias = false, .bidirectional = true}).state_dict();
  CHECK(names_in(lstm) ==
        "weight_ih_l0 weight_hh_l0 weight_ih_l0_reverse weight_hh_l0_reverse "
        "weight_ih_l1 weight_hh_l1 weight_ih_l1_reverse weight_hh_l1_reverse ");
  CHECK(lstm["weight_ih_l1"].shape() == Dims{20, 10});
  CHECK(names_in(nn::LSTMCell(1, 1).state_dict()) == "weight_ih weight_hh bias_ih bias_hh ");
  const nn::TransformerEncoder encoder(4, 2, 2, {.dim_feedforward = 3, .bias = false}, true);
  CHECK(names_in(encoder.state_dict().under("layers.1.")) ==
        "self_attn.in_proj_weight self_attn.out_proj.weight linear1.weight linear2.weight "
        "norm1.weight norm2.weight ");
  CHECK(encoder.state_dict().contains("norm.weight"));
  CHECK(nn::ConvTranspose2d(4, 6, {2, 3}, {.groups = 2}).weight.shape() == Dims{4, 3, 2, 3});
  CHECK(nn::ConvTranspose1d(4, 6, 3).bias.shape() == Dims{6});
  CHECK(nn::Conv1d(4, 6, 3).weight.shape() == Dims{6, 4, 3});
}

TEST_CASE("modules and apply reach every part once") {
  struct Net : nn::Module {
    nn::ModuleList<>& steps = add("steps", nn::ModuleList<>());
    Tensor forward(const Tensor& x) override {
      Tensor y = x;
      for (nn::Module& step : steps) y = step(y);
      return y;
    }
  } net;
  const nn::Linear shared(1, 1);
  net.steps.append(shared);
  net.steps.append(nn::Sequential{nn::ReLU(), shared, nn::Linear(1, 1)});
  CHECK(net.modules().size() == 6);
  CHECK(names_in(net.named_parameters()) ==
        "steps.0.weight steps.0.bias steps.1.2.weight steps.1.2.bias ");

  for (const nn::Linear& layer : net.modules<nn::Linear>()) nn::init::constant_(layer.weight, 2);
  const nn::ModuleBase* last = nullptr;
  net.apply([&](nn::ModuleBase& module) {
    if (const auto* layer = dynamic_cast<nn::Linear*>(&module)) nn::init::zeros_(layer->bias);
    last = &module;
  });
  CHECK(last == &net);
  CHECK_THAT(net(ones({1})), Equals({8}));
  CHECK_THAT(grad(net(ones({1})), net.parameters())[0], Equals({{8}}));
}

TEST_CASE(
    "a cloned state stays as it was, and a load that is not strict says what it passed over") {
  const nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 1)};
  StateDict best = net.state_dict().clone();
  for (const Tensor& p : net.parameters()) nn::init::constant_(p, 7);
  best.erase("1.bias");
  best.set("head.weight", ones({1}));
  CHECK_THROWS_AS(net.load_state_dict(best), ShapeError);

  const auto [missing, unexpected] = net.load_state_dict(best, {.strict = false});
  CHECK(missing == std::vector<std::string>{"1.bias"});
  CHECK(unexpected == std::vector<std::string>{"head.weight"});
  CHECK_THAT(net.state_dict()["1.bias"], Equals({7}));
  CHECK(net.state_dict()["0.weight"].amax().item<float>() < 1);
  best.set("0.bias", ones({3}));
  CHECK_THROWS_WITH(net.load_state_dict(best, {.strict = false}), Mentions("0.bias", "[3]"));
}

TEST_CASE("errors and traces name the parts that were never called, such as a ModuleList") {
  struct Block : nn::Module {
    nn::ModuleList<>& layers = add("layers", nn::ModuleList<>());
  };
  struct Decoder : nn::Module {
    Decoder() {
      up.append(nn::Linear(2, 2));
      block.layers.append(nn::Linear(3, 2));
    }
    nn::ModuleList<>& up = add("up", nn::ModuleList<>());
    Block& block = add("block", Block());
    Tensor forward(const Tensor& x) override { return block.layers[0](up[0](x)); }
  };
  Decoder decoder;
  nn::Sequential net{nn::ReLU(), decoder};
  CHECK_THROWS_WITH(decoder(ones({5})), Mentions("module up.0 (Linear)"));
  CHECK_THROWS_WITH(net(ones({2})), Mentions("module 1.block.layers.0 (Linear)"));

  const Trace trace;
  CHECK_THROWS(net(ones({5})));
  std::ostringstream text;
  text << trace;
  CHECK_THAT(text.str(), Mentions("1.up.0 (Linear)"));
}

TEST_CASE("a step refuses each way of assigning that would end a layer's training") {
  const int way = GENERATE(range(0, 5));
  CAPTURE(way);
  nn::Sequential net{nn::Linear(1, 1, {.bias = false})};
  const auto weight = [&]() -> Tensor& { return net.at<nn::Linear>(0).weight; };
  const nn::Linear pretrained(1, 1);
  optim::SGD(pretrained.parameters(), {.lr = 0.1}).step();
  if (way == 4) weight() = zeros({1, 1}).requires_grad_();
  optim::SGD sgd({weight()}, {.lr = 0.1});
  const auto train = [&] {
    for (int i = 0; i < 2; ++i) {
      sgd.zero_grad();
      net(ones({1, 1})).sum().backward();
      sgd.step();
    }
  };
  train();
  if (way == 0) weight() = pretrained.weight.clone();
  if (way == 1) weight() = weight() * 0.5;
  if (way == 2) weight() = pretrained.weight;
  if (way == 3) net = nn::Sequential{nn::Linear(1, 1)};
  if (way == 4) weight() = zeros({1, 1}).requires_grad_();
  CHECK_THROWS_WITH(train(), Mentions("replaced in its module"));
}

TEST_CASE("a step refuses a parameter that joined the model after its optimizer was made") {
  nn::Sequential net{nn::Linear(1, 1, {.bias = false})};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const auto train = [&] {
    sgd.zero_grad();
    net(ones({1, 1})).sum().backward();
    sgd.step();
  };
  train();
  // Another model that shares the layers is no change to this one.
  const nn::Sequential probe{net, nn::Linear(1, 1)};
  train();

  if (GENERATE(true, false)) {
    net.at<nn::Linear>(0).bias = zeros({1}).requires_grad_();
  } else {
    net.append(nn::Linear(1, 1, {.bias = false}));
  }
  CHECK_THROWS_WITH(train(), Mentions("0.weight", "gained a parameter"));
  const Tensor added = net.parameters().back();
  if (GENERATE(true, false)) {
    added.requires_grad_(false);
    CHECK_NOTHROW(train());
  } else {
    const optim::SGD second({added}, {.lr = 0.1});
    CHECK_NOTHROW(train());
  }
}

TEST_CASE("a step refuses a late parameter, however deep and whatever it replaces") {
  const int way = GENERATE(range(0, 5));
  CAPTURE(way);
  nn::Sequential net{nn::Linear(1, 1), nn::Linear(1, 1), nn::Sequential{nn::Tanh(), nn::Tanh()},
                     nn::LayerNorm({1}, {.elementwise_affine = false})};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  auto& inner = net.at<nn::Sequential>(2);
  if (way == 0) inner.replace(0, nn::Linear(1, 1));
  if (way == 1) inner.append(nn::Linear(1, 1));
  if (way == 2) inner = nn::Sequential{nn::Linear(1, 1)};
  if (way == 3) net.at<nn::LayerNorm>(3).bias = zeros({1}).requires_grad_();
  if (way == 4) net.replace(1, nn::Tanh());
  if (way == 4) net.replace(1, nn::Linear(1, 1));
  net(ones({1, 1})).sum().backward();
  CHECK_THROWS_WITH(sgd.step(), Mentions("no optimizer has"));
}

TEST_CASE("a late bias that could get no gradient is refused") {
  nn::Linear layer(1, 1, {.bias = false});
  const optim::SGD sgd(layer.parameters());
  layer.bias = zeros({1});
  CHECK_THROWS_WITH(layer(ones({1, 1})), Mentions("bias", "would not be trained"));
}

TEST_CASE("a step allows changes to other models that share its parameters, and earlier ones") {
  nn::Sequential net{nn::Linear(1, 1), nn::Linear(1, 1)};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const auto train = [&](optim::SGD& optimizer) {
    optimizer.zero_grad();
    net(ones({1, 1})).sum().backward();
    optimizer.step();
  };
  nn::Sequential student{net.at<nn::Linear>(0), net.at<nn::Linear>(1)};
  student.replace(1, nn::Linear(1, 1));
  CHECK(student.parameters().size() == 4);
  student.append(nn::Linear(1, 1));
  CHECK_NOTHROW(train(sgd));

  nn::Linear target(1, 1);
  target.weight = net.at<nn::Linear>(0).weight;
  target(ones({1, 1}));
  target.weight = target.weight.detach().clone();
  CHECK_NOTHROW(train(sgd));

  net.append(nn::Linear(1, 1));
  optim::SGD only_one_layer(net[1].parameters(), {.lr = 0.1});
  CHECK_NOTHROW(train(only_one_layer));
}

TEST_CASE("a weight may be computed anew for each step, and models may be swapped") {
  nn::Sequential net{nn::Linear(1, 1, {.bias = false})};
  nn::Sequential other{nn::Linear(1, 1)};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const Tensor half = sgd.parameters()[0];
  std::swap(net, other);
  for (int i = 0; i < 30; ++i) {
    sgd.zero_grad();
    other.at<nn::Linear>(0).weight = 2 * half;
    (other(ones({1, 1})) - 3).square().sum().backward();
    sgd.step();
  }
  CHECK_THAT(half, AllClose({{1.5}}));
}

TEST_CASE("a layer that was replaced cannot take in its old parent, which keeps it alive") {
  nn::Sequential inner{nn::ReLU()};
  nn::Sequential outer{nn::ReLU(), inner};
  outer.replace(1, nn::Tanh());
  CHECK_THROWS_WITH(inner.append(outer), Mentions("part of itself"));
  CHECK_THAT(inner[0](tensor({-1.0, 2.0})), Equals({0, 2}));
}
