// wick-interop DIR [FASHION_MNIST_DIR]: checks Wick against a folder of files that PyTorch and
// NumPy wrote. The last line is "N passed, N failed".
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <complex>
#include <iostream>
#include <wick/wick.hpp>

using namespace wick;

namespace {

int passed = 0;
int failed = 0;

// `holds` may print the figures that it measured.
void check(const std::string& name, const std::function<bool()>& holds) {
  std::cout << name << ": ";
  bool result = false;
  try {
    result = holds();
  } catch (const std::exception& error) {
    std::cout << error.what() << ' ';
  }
  std::cout << (result ? "ok\n" : "FAILED\n");
  ++(result ? passed : failed);
}

// Stricter than `equal`: the dtype and the sign of a zero count, and NaN matches NaN.
bool is(const Tensor& found, DType dtype, const NestedList& values) {
  const Tensor expected = tensor(values, {.dtype = dtype});
  if (found.dtype() != dtype || found.shape() != expected.shape()) return false;
  if (!is_floating(dtype)) return equal(found, expected);
  return std::ranges::equal(
      found.to_vector<double>(), expected.to_vector<double>(), [](double a, double b) {
        return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
      });
}

const std::complex<double> kOneTwo(1, 2);
const std::complex<double> kHalfFour(-0.5, -4);

void check_dtypes(const std::string& folder) {
  const auto load = [&] { return load_safetensors(folder + "/dtypes.safetensors"); };
  const auto expect = [&](const std::string& name, DType dtype, const NestedList& values) {
    check("dtypes " + name, [&] { return is(load()[name], dtype, values); });
  };
  const auto integers = [](int64_t highest) {
    return NestedList{{0, 1, -1}, {100, -highest - 1, highest}};
  };
  const auto floats = [](double highest, double tiniest) {
    return NestedList{{1.5, -0.0, 0.1, highest}, {tiniest, INFINITY, -INFINITY, NAN}};
  };
  expect("bool", DType::bool_, {{true, false, true}, {false, false, true}});
  expect("u8", DType::uint8, {{0, 1, 128}, {100, 0, 255}});
  expect("i8", DType::int8, integers(INT8_MAX));
  expect("i16", DType::int16, integers(INT16_MAX));
  expect("i32", DType::int32, integers(INT32_MAX));
  expect("i64", DType::int64, integers(INT64_MAX));
  expect("f16", DType::float16, floats(65504, 0x1p-24));
  expect("bf16", DType::bfloat16, floats(0x1.fep127, 0x1p-133));
  expect("f32", DType::float32, floats(FLT_MAX, FLT_TRUE_MIN));
  expect("f64", DType::float64, floats(DBL_MAX, DBL_TRUE_MIN));
  expect("c64", DType::complex64, {kOneTwo, kHalfFour});
  expect("scalar", DType::float32, 3.25);
  expect("größe.重み.🔥", DType::float32, {1, 2, 3});
  check("dtypes empty", [&] { return load()["empty"].shape() == Dims{0, 3}; });
  check("dtypes metadata",
        [&] { return load().metadata.at("note") == "café \"quoted\" back\\slash\nsecond line"; });
}

void check_npy(const std::string& folder) {
  const auto load = [&](const std::string& name) { return load_npy(folder + "/" + name + ".npy"); };
  const auto expect = [&](const std::string& name, DType dtype, const NestedList& values) {
    check(name + ".npy", [&] { return is(load(name), dtype, values); });
  };
  const auto expect_refusal = [&](const std::string& name, const char* kind) {
    check(name + ".npy", [&] {
      try {
        load(name);
        return false;
      } catch (const FileError& error) {
        return std::string_view(error.what()).find(kind, folder.size()) != std::string_view::npos;
      }
    });
  };
  expect("float32", DType::float32, {{0, 1, 2}, {3, 4, 5}});
  expect("fortran", DType::float64, {{0, 1, 2}, {3, 4, 5}});
  expect("fortran_3d", DType::int64, {{{0, 1}, {2, 3}, {4, 5}}, {{6, 7}, {8, 9}, {10, 11}}});
  expect("big_endian", DType::float32, {{0.5, 1.5, 2.5}, {3.5, 4.5, 5.5}});
  expect("big_endian_complex", DType::complex64, {kOneTwo, kHalfFour});
  expect("scalar", DType::float64, 3.25);
  expect("version2", DType::int32, {{0, 1, 2}, {3, 4, 5}});
  expect("bool", DType::bool_, {true, false, false, true});
  expect("int16", DType::int16, {-32768, -1, 0, 258, 32767});
  expect("float16", DType::float16, {1.5, -0.0, 65504, 0x1p-24, INFINITY, NAN});
  expect("complex128", DType::complex128, {kOneTwo, std::complex<double>(0.1, -4)});
  check("empty.npy", [&] { return load("empty").shape() == Dims{0, 3}; });
  expect_refusal("refuse_1", "object");
  expect_refusal("refuse_2", "structured");
}

void check_trained_mlp(const std::string& folder, const std::string& images) {
  const NoGradGuard no_grad;
  const auto logits = [&](const Tensor& x) {
    nn::Sequential net{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                       nn::Linear(128, 10)};
    net.load_state_dict(load_safetensors(folder + "/mlp.safetensors"));
    return net(x.flatten(1));
  };
  check("the trained MLP gives PyTorch's logits", [&] {
    const StateDict sample = load_safetensors(folder + "/mlp_check.safetensors");
    return allclose(logits(sample["images"] / 255), sample["logits"], 1e-5, 1e-5);
  });
  check("the trained MLP gets 8771 test images right", [&] {
    const data::Dataset test = data::fashion_mnist(images).test;
    const auto right = (logits(test.x).argmax(1) == test.y).sum().item<int64_t>();
    std::cout << right << ' ';
    return right == 8771;
  });
}

bool follows_trajectory(const std::string& folder, const std::string& images, DType dtype,
                        double tolerance) {
  StateDict weights = load_safetensors(folder + "/trajectory.safetensors");
  const std::vector<double> losses = weights["losses"].to_vector<double>();
  weights.erase("losses");
  weights.erase("losses_f32");
  nn::Sequential net{nn::Linear(784, 32), nn::ReLU(), nn::Linear(32, 10)};
  net.load_state_dict(weights);
  net.to(dtype);
  optim::Adam adam(net.parameters(), {.lr = 1e-3});

  const data::Dataset train = data::fashion_mnist(images).train;
  Tensor worst = zeros({}, {.dtype = DType::float64});
  size_t step = 0;
  for (auto [x, y] : train.batches(128)) {
    if (step == losses.size()) break;
    const Tensor pixels = (x.flatten(1) * 255).round().to(dtype) / 255;  // widened, then divided
    adam.zero_grad();
    const Tensor loss = nn::cross_entropy(net(pixels), y);
    loss.backward();
    adam.step();
    worst = maximum(worst, (loss.detach().to(DType::float64) - losses[step++]).abs());
  }
  std::cout << "off by " << worst.item<double>() << ' ';
  return step == 200 && worst.item<double>() <= tolerance;
}

// Trains on four rows in five with seeds 0 to 19, and gives the accuracies or R2s, worst first.
std::vector<double> scores(const std::string& path, bool classify) {
  const data::Table table = data::load_csv(path);
  std::vector<std::string> features = table.columns();
  const std::string target = features.back();
  features.pop_back();
  auto [train, test] =
      data::Dataset{table.numbers(features),
                    classify ? table.labels(target).indices : table.numbers({target})}
          .split_every(5);
  const auto inputs = data::Standardizer::fit(train.x);
  train.x = inputs(train.x);
  test.x = inputs(test.x);
  if (!classify) {
    const auto output = data::Standardizer::fit(train.y);
    train.y = output(train.y);
    test.y = output(test.y);
  }

  std::vector<double> results;
  for (int seed = 0; seed < 20; ++seed) {
    manual_seed(seed);
    nn::Sequential net{nn::Linear(train.x.size(1), 16), nn::ReLU(),
                       nn::Linear(16, classify ? 3 : 1)};
    optim::Adam adam(net.parameters(), {.lr = 1e-2});
    for (int step = 0; step < 100; ++step) {
      adam.zero_grad();
      const Tensor out = net(train.x);
      (classify ? nn::cross_entropy(out, train.y) : nn::mse_loss(out, train.y)).backward();
      adam.step();
    }
    const Tensor out = net(test.x).detach();
    const Tensor score =
        classify ? (out.argmax(1) == test.y).to(DType::float64).mean()
                 : 1 - nn::mse_loss(out, test.y) / (test.y - test.y.mean()).square().mean();
    results.push_back(score.item<double>());
  }
  const double first = results[0];
  std::ranges::sort(results);
  std::cout << results.front() << " to " << results.back() << ", median " << results[10]
            << ", seed 0 " << first << ' ';
  return results;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: wick-interop DIR [FASHION_MNIST_DIR]\n";
    return 2;
  }
  const std::string folder = argv[1];
  const std::string images = argc == 3 ? argv[2] : "/usr/share/datasets/fashion-mnist";

  check_dtypes(folder);
  check_npy(folder);
  check_trained_mlp(folder, images);
  check("200 Adam steps in float32",
        [&] { return follows_trajectory(folder, images, DType::float32, 1e-5); });
  check("200 Adam steps in float64",
        [&] { return follows_trajectory(folder, images, DType::float64, 1e-12); });

  // A seed gives other weights here than in PyTorch. So our worst seed must do as well as its
  // worst, and our median no better than its best.
  check("wine", [&] { return scores(folder + "/wine.csv", true).front() == 1; });
  check("diabetes", [&] {
    const std::vector<double> r2 = scores(folder + "/diabetes.csv", false);
    return r2.front() >= 0.394 && r2[10] <= 0.516;
  });

  std::cout << passed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}
