// Writes frames that real ops give, for the server's fuzzer to start from: remote_seeds FOLDER.
#include <fstream>
#include <map>
#include <wick/wick.hpp>

#include "backend.hpp"
#include "wire.hpp"

using namespace wick;
using namespace wick::remote;

namespace {

// Takes the place of `compile`'s queue, and writes down what a client would have sent.
class Recorder final : public Queue {
 public:
  explicit Recorder(Request request) : request_(request) {}

  void push(const Instruction& instruction) override {
    for (const auto arguments : {instruction.outputs, instruction.inputs}) {
      for (const Argument& x : arguments) {
        if (x.view == nullptr || holds(*x.view->storage)) continue;
        ids_[x.view->storage.get()] = std::ssize(storages_);
        add(Writer()
                .start(Request::create)
                .integer(std::ssize(storages_))
                .integer(x.view->storage->bytes()));
        storages_.push_back(x.view->storage);
      }
    }
    Instruction nameless = instruction;
    nameless.origin = nullptr;
    add(Writer().start(request_).instruction(nameless, [this](Storage& x) { return ids_[&x]; }));
  }
  void flush() override {}
  bool holds(const Storage& storage) const override { return ids_.contains(&storage); }

  std::string finish() {
    for (const auto& storage : storages_) {
      if (storage.use_count() == 1)
        add(Writer().start(Request::release).integer(ids_[storage.get()]));
    }
    const int64_t last = std::ssize(storages_) - 1;
    add(Writer().start(Request::write).integer(last).integer(0).integer(3));
    add(Writer().start(Request::read).integer(last).integer(0).integer(1));
    add(Writer().start(Request::stats));
    return frame_;
  }

 private:
  void add(Writer& message) { frame_ += as_text(message.finish()); }

  Request request_;
  std::vector<std::shared_ptr<Storage>> storages_;
  std::map<const Storage*, int64_t> ids_;
  std::string frame_;
};

Tensor labels(const Dims& shape) { return randint(0, 4, shape); }

Tensor training_step(const Tensor& x) {
  const Tensor w = randn({4, 4}).requires_grad_();
  optim::Adam adam({w});
  nn::cross_entropy(matmul(x, w).relu(), labels({4})).backward();
  adam.step();
  return w;
}

// x as two images of 8 channels.
Tensor images(const Tensor& x) { return x.repeat({2, 8, 1, 1}); }

template <int64_t kGroups>
Tensor convolution(const Tensor& x) {
  const Tensor w = x.narrow(0, 0, 1).narrow(1, 0, 8 / kGroups).repeat({8, 1, 1, 1});
  return nn::conv2d(x, w, x[0].sum({1, 2}), {.stride = {1, 2}, .padding = 2, .groups = kGroups});
}

Tensor pooling(const Tensor& x) {
  return nn::avg_pool2d(nn::max_pool2d(x, 3, {.stride = 1, .padding = 1}), 2);
}

// The gradient of layer(x), so that its forward and its backward instructions are both recorded.
template <class Layer>
Tensor gradient_through(const Tensor& x, const Layer& layer) {
  if (!is_floating(x.dtype())) return layer(x);
  const Tensor input = x.detach().requires_grad_();
  return grad(layer(input).sum(), {input})[0];
}

Tensor causal_attention(const Tensor& x) {
  return nn::scaled_dot_product_attention(x, x, x.transpose(), {.is_causal = true});
}

Tensor masked_attention(const Tensor& x) {
  return nn::scaled_dot_product_attention(x.view({2, 2, 4}), x, x, {.attn_mask = labels({4}) > 0});
}

Tensor row_norms(const Tensor& x) {
  return nn::rms_norm(nn::layer_norm(x.transpose(), 4, x[0], x[1]), 4);
}

Tensor batch_norms(const Tensor& x) {
  const Tensor y = nn::batch_norm(x.view({2, 2, 4}), {.training = true});
  return nn::batch_norm(y.view({4, 4}), {.running_mean = zeros({4}), .running_var = ones({4})});
}

const std::vector<Tensor (*)(const Tensor&)> kOps = {
    [](const Tensor& x) { return (x * x[0] + 2).exp(); },
    [](const Tensor& x) { return where(x == 1, x.transpose(0, 1), x.flip(0)); },
    [](const Tensor& x) { return remainder(x, x + 1).pow(2); },
    [](const Tensor& x) { return x.sum(0) + x.prod(1); },
    [](const Tensor& x) { return x.mean(1); },
    [](const Tensor& x) { return x.amax(0) - x.amin(1); },
    [](const Tensor& x) { return x.argmax(1) + x.argmin(0); },
    [](const Tensor& x) { return x.sort(1).indices; },
    [](const Tensor& x) { return x.cumsum(0); },
    [](const Tensor& x) { return x.softmax(1) + x.log_softmax(0); },
    [](const Tensor& x) { return x.index_select(0, labels({4})); },
    [](const Tensor& x) { return x.gather(1, labels({4, 2})); },
    [](const Tensor& x) { return x.clone().index_put_(labels({4}), x); },
    [](const Tensor& x) { return x.scatter_add(0, labels({4, 4}), x); },
    [](const Tensor& x) { return matmul(x, x.transpose(0, 1)) + x[0]; },
    [](const Tensor& x) { return matmul(x.reshape({2, 2, 4}), x.reshape({2, 4, 2})); },
    [](const Tensor& x) { return matmul(x[0].expand({9, 4}), x.narrow(1, 0, 1).expand({4, 40})); },
    [](const Tensor& x) { return matmul(x.narrow(1, 0, 0), x.narrow(0, 0, 0)); },
    [](const Tensor& x) { return x.expand({40, 4, 4}).contiguous().transpose(0, 2).clone(); },
    [](const Tensor& x) { return nn::cross_entropy(x, labels({4})); },
    [](const Tensor& x) { return x[0] + arange(4) + rand({4}); },
    [](const Tensor& x) { return gradient_through(images(x), convolution<2>); },
    [](const Tensor& x) { return gradient_through(images(x), convolution<8>); },
    [](const Tensor& x) { return gradient_through(images(x), pooling); },
    training_step,
    [](const Tensor& x) { return gradient_through(x, causal_attention); },
    [](const Tensor& x) { return gradient_through(x, masked_attention); },
    [](const Tensor& x) { return gradient_through(x, row_norms); },
    [](const Tensor& x) { return gradient_through(x, batch_norms); },
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  int count = 0;
  for (const auto op : kOps) {
    for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::int8,
                              DType::int64, DType::complex64}) {
      for (const Request request : {Request::run, Request::queue}) {
        Recorder recorder(request);
        const detail::Override<Queue*> recording(detail::modes.queue, &recorder);
        try {
          const Tensor result = op(randn({4, 4}).to(dtype));
          std::ofstream(argv[1] + ("/seed-" + std::to_string(count++))) << recorder.finish();
        } catch (const DTypeError&) {
          // not every op takes every dtype
        }
      }
    }
  }
}
