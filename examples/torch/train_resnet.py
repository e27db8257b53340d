"""Trains torchvision's ResNet-18 to tell which way stripes run. Nothing in it is about tensord.

python -m tensord_torch examples/torch/train_resnet.py [--steps N]
"""

import argparse

import torch
import torchvision
from torch.utils.data import DataLoader, TensorDataset

CLASSES, SIDE, BATCH = 4, 32, 32


def stripes(count: int) -> TensorDataset:
    labels = torch.randint(CLASSES, [count])
    angles, steps = (labels * torch.pi / CLASSES).view(-1, 1, 1, 1), torch.arange(SIDE)
    waves = torch.sin(angles.cos() * steps.view(-1, 1) + angles.sin() * steps)
    return TensorDataset(waves + torch.randn(count, 3, SIDE, SIDE), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batches = DataLoader(
        stripes(steps * BATCH), BATCH, num_workers=2, pin_memory=device.type != "cpu"
    )
    model = torchvision.models.resnet18(num_classes=CLASSES).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    for step, (images, labels) in enumerate(batches):
        optimizer.zero_grad()
        scores = model(images.to(device, non_blocking=True))
        loss = torch.nn.functional.cross_entropy(scores, labels.to(device))
        loss.backward()
        optimizer.step()
        print(f"step {step} on {device}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
