"""Trains a small classifier in torch, and writes it as C for a Cortex-M.

python examples/torch_to_firmware.py build/firmware
"""

import sys
from pathlib import Path

import numpy as np
import qmill
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
arrays = np.load(Path(__file__).parent / "fashion_mnist/eval.npz")
images = torch.tensor(arrays["x"]) / 255
labels = torch.tensor(arrays["y"]).long()
training = DataLoader(TensorDataset(images[:800], labels[:800]), 32, shuffle=True)
test = DataLoader(TensorDataset(images[800:], labels[800:]), 32)

network = nn.Sequential(
    *(nn.Conv2d(1, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()),
    *(nn.Conv2d(8, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(16 * 6 * 6, 10)),
)
optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
for _ in range(8):
    for x, y in training:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(x), y))
        optimizer.step()

model = qmill.compile(network, calibration=training, pipeline="cortex-m")
print(model.summary)
print(model.evaluate(test, against=network))
print(model.export("c", sys.argv[1], name="fashion", ram="8K"))
