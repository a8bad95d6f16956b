"""The models of everyday_models.hpp in PyTorch. Each is a module and a function for its loss."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

Everyday = tuple[nn.Module, Callable[[], torch.Tensor]]


def convnet(batch: int) -> Everyday:
    net = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU())
    net.extend([nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU()])
    net.extend([nn.Dropout(0.5), nn.Linear(128, 10), nn.LogSoftmax(1)])
    x, y = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))
    return net, lambda: functional.nll_loss(net(x), y)


def vae(batch: int) -> Everyday:
    encode = nn.Sequential(nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 40))
    decode = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())
    x = torch.rand(batch, 784)

    def loss() -> torch.Tensor:
        mean, log_variance = encode(x).chunk(2, 1)
        z = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        return functional.binary_cross_entropy(decode(z), x, reduction="sum") + divergence

    return nn.ModuleList([encode, decode]), loss


def dcgan(width: int, batch: int) -> Everyday:
    paint = nn.Sequential(nn.ConvTranspose2d(100, 8 * width, 4, bias=False))
    judge = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True))
    for n in (8 * width, 4 * width, 2 * width, width):
        doubling = nn.ConvTranspose2d(n, n // 2 if n > width else 3, 4, 2, 1, bias=False)
        paint.extend([nn.BatchNorm2d(n), nn.ReLU(True), doubling])
    for n in (width, 2 * width, 4 * width):
        halving = nn.Conv2d(n, 2 * n, 4, 2, 1, bias=False)
        judge.extend([halving, nn.BatchNorm2d(2 * n), nn.LeakyReLU(0.2, True)])
    judge.extend([nn.Conv2d(8 * width, 1, 4, bias=False), nn.Sigmoid()])
    real = torch.rand(batch, 3, 64, 64)

    def miss(images: torch.Tensor, label: float) -> torch.Tensor:
        p = judge(images)
        return functional.binary_cross_entropy(p, torch.full_like(p, label))

    def loss() -> torch.Tensor:
        fake = paint(torch.randn(batch, 100, 1, 1)).tanh()
        return miss(real, 1) + miss(fake.detach(), 0) + miss(fake, 1)

    return nn.ModuleList([paint, judge]), loss


def superres(side: int, batch: int) -> Everyday:
    net = nn.Sequential(nn.Conv2d(1, 64, 5, padding=2))
    for inputs, outputs in [(64, 64), (64, 32), (32, 9)]:
        net.extend([nn.ReLU(), nn.Conv2d(inputs, outputs, 3, padding=1)])
    net.append(nn.PixelShuffle(3))
    x, y = torch.rand(batch, 1, side, side), torch.rand(batch, 1, 3 * side, 3 * side)
    return net, lambda: functional.mse_loss(net(x), y)


def sine(length: int, batch: int) -> Everyday:
    first, second, out = nn.LSTMCell(1, 51), nn.LSTMCell(51, 51), nn.Linear(51, 1)
    x = torch.rand(batch, length, dtype=torch.float64)

    def loss() -> torch.Tensor:
        a = b = None
        predictions = []
        for now in x.split(1, 1):
            a = first(now, a)
            b = second(a[0], b)
            predictions.append(out(b[0]))
        return functional.mse_loss(torch.cat(predictions, 1), x)

    return nn.ModuleList([first, second, out]).double(), loss


def words(vocabulary: int, width: int) -> Everyday:
    embed = nn.Sequential(nn.Embedding(vocabulary, width), nn.Dropout(0.2))
    lstm = nn.LSTM(width, width, 2, dropout=0.2)
    out = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, vocabulary), nn.LogSoftmax(1))
    text = torch.randint(vocabulary, (36, 20))

    def loss() -> torch.Tensor:
        features = lstm(embed(text[:-1]))[0].flatten(0, 1)
        return functional.nll_loss(out(features), text[1:].flatten())

    return nn.ModuleList([embed, lstm, out]), loss


MODELS: dict[str, Callable[..., Everyday]] = {
    make.__name__: make for make in (convnet, vae, dcgan, superres, sine, words)
}
