"""Trains a small convolutional network on scikit-learn's digits. A step is one program, and its state stays remote.

pip install scikit-learn
python examples/digits.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorwire as tw
from tensorwire import nn

SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 512)}
BATCH, EPOCHS, RATE = 64, 20, 3e-3


def digits():
    """Training images, held-out images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    return train_test_split(images, labels, test_size=0.25, random_state=0, stratify=labels)


def initial_weights(seed=0):
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in SHAPES.items():
        weights[name] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(shape[0], np.float32)
    return weights


def logits(w, images):
    x = nn.relu(nn.conv2d(images, w["first"], w["first_bias"], padding=1))
    x = nn.relu(nn.conv2d(x, w["second"], w["second_bias"], padding=1))
    return nn.max_pool2d(x, 2).reshape(len(x), -1) @ w["last"].T + w["last_bias"]


def loss(w, images, labels):
    return -tw.where(labels[:, None] == tw.arange(10), nn.log_softmax(logits(w, images)), 0).sum() / len(labels)


class Trainer:
    """Holds the weights and Adam's moments on the server."""

    def __init__(self, weights):
        self.weights = {name: tw.asarray(w) for name, w in weights.items()}
        self.moments = {name: (tw.zeros_like(w), tw.zeros_like(w)) for name, w in self.weights.items()}

    @tw.jit
    def step(self, images, labels, t):
        value, gradients = tw.value_and_grad(loss)(self.weights, images, labels)
        for name, g in gradients.items():
            mean, square = self.moments[name]
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            self.weights[name] -= RATE / (1 - 0.9**t) * mean / (tw.sqrt(square / (1 - 0.999**t)) + 1e-8)
        return value


def main():
    images, test_images, labels, test_labels = map(tw.asarray, digits())
    trainer, rng, t = Trainer(initial_weights()), tw.random.default_rng(0), 0
    for epoch in range(EPOCHS):
        order = rng.permutation(len(images))
        x, y = images[order], labels[order]
        for start in range(0, len(x) - BATCH + 1, BATCH):
            t += 1
            value = trainer.step(x[start : start + BATCH], y[start : start + BATCH], t)
        if epoch % 5 == 4:
            print(f"epoch {epoch + 1}: loss {value:.4f}")
    accuracy = float((logits(trainer.weights, test_images).argmax(axis=1) == test_labels).mean())
    print(f"{accuracy:.1%} of {len(test_labels)} held-out digits are right, after {t} steps")
    return accuracy


if __name__ == "__main__":
    with tw.connect():
        main()
