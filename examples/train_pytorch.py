"""Trains a small classifier in PyTorch, fed by image_loader."""

import torch
from stripes import parse_options
from torch import nn

from headrace.plugin.pytorch import image_loader

options = parse_options(__doc__)
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
training = image_loader(options.folder, batch_size=32, size=32, channels_last=True)
validation = image_loader(options.folder, batch_size=32, size=32, channels_last=True, train=False)

model = nn.Sequential(
    nn.Conv2d(3, 16, 3, stride=2),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, len(training.classes)),
).to(device, memory_format=torch.channels_last)
optimizer = torch.optim.Adam(model.parameters(), 0.01)

for epoch in range(options.epochs):
    total = 0
    for images, labels in training:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum() for images, labels in validation)
    accuracy = right / len(validation.dataset)
    print(f"epoch {epoch}: loss {total / len(training):.3f}, accuracy {accuracy:.1%}")
