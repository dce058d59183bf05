"""Real PyTorch models, untrained, each with the shape of its input."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Network(NamedTuple):
    build: Callable[[], Any]
    shape: tuple[int, ...]
    training_batch: int


def _resnet(depths: list[int], widths: list[int], kind: str) -> Any:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(depths=depths, hidden_sizes=widths, layer_type=kind, num_labels=1000)
    return ResNetForImageClassification(config)


def _mobilenet() -> Any:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=1000, classifier_dropout_prob=0.0)
    return MobileNetV2ForImageClassification(config)


def _unet() -> Any:
    from monai.networks.nets import BasicUNet

    return BasicUNet(spatial_dims=2, norm="batch")


def _segresnet() -> Any:
    from monai.networks.nets import SegResNet

    return SegResNet(spatial_dims=3, init_filters=16)


NETWORKS = {
    "ResNet-18": Network(
        lambda: _resnet([2] * 4, [64, 128, 256, 512], "basic"), (8, 3, 224, 224), 8
    ),
    "ResNet-50": Network(
        lambda: _resnet([3, 4, 6, 3], [256, 512, 1024, 2048], "bottleneck"), (1, 3, 224, 224), 4
    ),
    "MobileNetV2": Network(_mobilenet, (1, 3, 224, 224), 4),
    "BasicUNet": Network(_unet, (2, 1, 256, 256), 2),
    "SegResNet": Network(_segresnet, (1, 1, 48, 48, 48), 1),
}


def settled(model: Any, x: Any) -> Any:
    """The model in evaluation mode, with the statistics that its batch norms find for `x`.

    Untrained statistics would let the values shrink layer by layer, into denormal numbers.
    """
    import torch

    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.cat([x, -x]))
    return model.eval()


def logits(output: Any) -> Any:
    return getattr(output, "logits", output)
