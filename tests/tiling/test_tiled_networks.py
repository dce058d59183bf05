"""`tiled` with real networks, beside MONAI's inferer and the networks' whole results."""

import pytest
import torch
from monai.data.utils import compute_importance_map
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet
from torch import nn
from torch.testing import assert_close
from transformers import Wav2Vec2Model

import transom as tr

pytestmark = pytest.mark.filterwarnings("error:fn returned")


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def unet(rank):
    return UNet(rank, 1, 4, channels=(4, 8, 16), strides=(2, 2), num_res_units=1).eval()


@pytest.mark.parametrize("mode", ["constant", "gaussian"])
@pytest.mark.parametrize(
    "shape, overlap", [((75, 101), 0.25), ((50, 61), 0.6), ((33, 40, 45), 0.3)]
)
def test_equal_tiles_and_weights_give_the_result_of_monai(shape, overlap, mode):
    model, x, window = unet(len(shape)), torch.randn(2, 1, *shape), (32,) * len(shape)
    blend = "mean" if mode == "constant" else compute_importance_map(window, mode)
    ours = tr.tiled(model, x, window, layout="NC*", overlap=overlap, blend=blend, batch_size=4)
    theirs = sliding_window_inference(x, window, 4, model, overlap, mode)
    assert_close(ours, theirs, rtol=0, atol=1e-5)


def test_the_gaussian_of_monai_differs_only_by_its_floor():
    model, x = unet(2), torch.randn(1, 1, 128, 128)
    line = torch.exp(-0.5 * ((torch.arange(32) - 15.5) / 4) ** 2)
    weights = torch.outer(line, line)
    assert_close(weights.clamp(min=1e-3), compute_importance_map((32, 32), "gaussian"))
    ours = tr.tiled(model, x, 32, layout="NCHW", overlap=0.25, blend="gaussian")
    unclamped = sliding_window_inference(x, (32, 32), 1, model, roi_weight_map=weights)
    assert_close(ours, unclamped, rtol=0, atol=1e-5)
    clamped = sliding_window_inference(x, (32, 32), 1, model, mode="gaussian")
    assert (ours.argmax(1) != clamped.argmax(1)).float().mean() > 0.01


def test_several_outputs_equal_those_of_monai():
    def heads(tiles):
        return {"labels": (y := model(tiles)), "pooled": nn.functional.avg_pool2d(y, 4)}

    model, x = unet(2), torch.randn(1, 1, 72, 100)
    ours = tr.tiled(heads, x, 32, layout="NCHW", overlap=0.25, align=4)
    assert_close(ours, sliding_window_inference(x, (32, 32), 1, heads), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(75, 101), (21, 50), (9, 9)])
def test_a_pad_mode_keeps_a_u_net_from_meeting_odd_sizes(shape):
    model, x = unet(2), torch.randn(1, 1, *shape)
    ours = tr.tiled(model, x, 32, layout="NCHW", overlap=8, align=4, pad_mode="constant")
    pads = [n for size in shape[::-1] for n in (0, max(32 - size, -size % 4))]
    theirs = sliding_window_inference(nn.functional.pad(x, pads), (32, 32), 1, model)
    assert_close(ours, theirs[..., : shape[0], : shape[1]], rtol=0, atol=1e-5)


class UnpaddedUNet(nn.Module):
    """Two levels of a U-Net without padding. It loses 20 elements on each side."""

    def __init__(self):
        super().__init__()
        sizes = [(1, 4), (4, 8), (8, 8), (16, 4), (8, 2)]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(i, o, 3), nn.Tanh(), nn.Conv2d(o, o, 3)) for i, o in sizes
        )
        self.ups = nn.ModuleList(nn.ConvTranspose2d(n, n, 2, stride=2) for n in (8, 4))

    def forward(self, x):
        skips = []
        for block in self.blocks[:2]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.blocks[2](x)
        for up, block, lost in zip(self.ups, self.blocks[3:], (4, 16)):
            x = block(torch.cat([skips.pop()[..., lost:-lost, lost:-lost], up(x)], 1))
        return x


@pytest.mark.parametrize("overlap, blend", [(0, "mean"), (8, "hann")])
def test_an_unpadded_u_net_gives_its_whole_image_result(overlap, blend):
    model, x = UnpaddedUNet(), torch.randn(1, 1, 132, 168)
    settings = {"layout": "NCHW", "trim": 20, "align": 4, "overlap": overlap, "blend": blend}
    assert_close(tr.tiled(model, x, 80, **settings), model(x))
    mirrored = model(nn.functional.pad(x[..., :-3], (20, 23, 20, 20), "reflect"))[..., :-3]
    assert_close(tr.tiled(model, x[..., :-3], 80, pad_mode="reflect", **settings), mirrored)
    with pytest.warns(UserWarning, match="trim=20.*scale=1/2"):
        tr.tiled(model, x, 80, layout="NCHW")


def test_the_feature_extractor_of_wav2vec2_on_long_audio():
    """It sees 400 samples at a stride of 320, and so loses 40 on each side."""
    extractor = Wav2Vec2Model.from_pretrained(
        "facebook/wav2vec2-base-960h"
    ).feature_extractor.eval()
    time = torch.arange(6 * 16_000 + 123) / 16_000
    audio = (torch.sin(2000 * time * (1 + time / 9)) + torch.randn(len(time)))[None, None]
    # Its first layer normalises over time. With the statistics of the whole, it is local.
    first = extractor.conv_layers[0]
    whole, (variance, mean) = extractor(audio[:, 0]), torch.var_mean(first.conv(audio)[0], 1, False)
    fixed = nn.BatchNorm1d(512, first.layer_norm.eps).eval()
    statistics = {"running_mean": mean, "running_var": variance}
    fixed.load_state_dict(fixed.state_dict() | first.layer_norm.state_dict() | statistics)
    first.layer_norm = fixed
    settings = {"layout": "NCT", "trim": 40, "align": 320, "scale": 1 / 320, "batch_size": 2}
    features = tr.tiled(lambda tiles: extractor(tiles[:, 0]), audio, 16_080, **settings)
    assert_close(features, whole, rtol=0, atol=1e-4 * float(whole.abs().max()))
