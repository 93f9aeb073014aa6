"""Exports timm's ResNet-18 as an ONNX model of camera frames, with its labels in a .txt file beside it."""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file
from torchvision.models import ResNet18_Weights, resnet18  # type: ignore[import-untyped]


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """Normalises inside the model, so that a camera sends its bytes as they are."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.network = resnet18()
        self.network.load_state_dict(load_file(weights))
        self.mean = 255 * torch.tensor([0.485, 0.456, 0.406])
        self.deviation = 255 * torch.tensor([0.229, 0.224, 0.225])

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        pixels = (frames.float() - self.mean) / self.deviation
        return torch.softmax(self.network(pixels.permute(0, 3, 1, 2)), dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("model", type=Path, help="the .onnx file to write")
    arguments = parser.parse_args()
    torch.onnx.export(
        Classifier(arguments.weights).eval(),
        (torch.zeros(1, 224, 224, 3, dtype=torch.uint8),),
        arguments.model,
        input_names=["frames"],
        output_names=["probabilities"],
        dynamic_axes={"frames": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    labels = ResNet18_Weights.DEFAULT.meta["categories"]
    arguments.model.with_suffix(".txt").write_text("\n".join(labels) + "\n")


if __name__ == "__main__":
    main()
