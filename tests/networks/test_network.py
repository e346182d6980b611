import json
import zlib

import pytest
import torch
from rankreg import InputError
from rankreg.losses import LocalCorrelationLoss, LowRankLoss, MINDLoss, MSELoss, MutualInformationLoss, RegistrationLoss
from rankreg.networks import RegistrationNet
from rankreg.networks.blocks import Conv, mixed_precision
from rankreg.networks.checkpoint import load_network


def shaken(network):
    """A network whose output layers are no longer zero."""
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize("shape", [(17, 23, 9), (1, 30, 21), (3, 8, 8)])
def test_any_size_works_and_an_untrained_network_moves_nothing(shape):
    field = RegistrationNet(shape, 1.0)(torch.rand(2, 2, *shape))
    assert field.shape == (2, 3, *shape)
    assert not field.any()


def test_a_2d_network_stays_in_its_plane():
    field = shaken(RegistrationNet((1, 16, 16), 1.0))(torch.rand(1, 2, 1, 16, 16))
    assert field[:, 1:].any()
    assert not field[:, 0].any()


def test_a_pair_gets_the_same_field_alone_as_in_a_batch():
    network, pairs = shaken(RegistrationNet((12, 16, 20), 1.0)).eval(), torch.rand(2, 2, 12, 16, 20)
    torch.testing.assert_close(network(pairs[1:]), network(pairs)[1:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("similarity", [LowRankLoss, LocalCorrelationLoss, MINDLoss, MSELoss, MutualInformationLoss])
def test_a_training_step_stays_on_its_device(similarity):
    """Tensors on the meta device hold no values, so a copy to the host or a stray CPU tensor would raise."""
    network, image = RegistrationNet((12, 16, 20), 1.0).to("meta"), torch.empty(2, 2, 12, 16, 20, device="meta")
    batch = {"image": image, "inside": image}
    sum(RegistrationLoss(similarity(), 1.0)(network.training_outputs(batch, False), batch).values()).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(2, 3, 3), (2, 7, 4), (3, 1, 4), (4, 7, 1), (3, 3, 3), (5, 4, 9)])
def test_thin_volumes_get_true_gradients_in_mixed_precision(shape, stride):
    torch.manual_seed(0)
    conv, volume = Conv(48, 48, 3, stride), torch.randn(2, 48, *shape)
    conv, volume = conv.to(memory_format=torch.channels_last_3d), volume.to(memory_format=torch.channels_last_3d)
    [expected] = torch.autograd.grad(conv(volume).square().sum(), conv.weight)
    for _ in range(3):
        torch.full((60_000,), 1e30)  # a kernel that reads memory it has not written finds this
        with mixed_precision(volume, training=True):
            result = conv(volume)
        [found] = torch.autograd.grad(result.float().square().sum(), conv.weight)
        assert (found - expected).abs().max() < 0.05 * expected.abs().max()


def test_training_may_follow_inference_mode():
    network, pair = RegistrationNet((12, 16, 20), 1.0), torch.rand(1, 2, 13, 19, 23)
    with torch.inference_mode():
        network.eval()(pair)
    network.train()(pair).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_a_checkpoint_carries_its_settings(tmp_path):
    network, pair = shaken(RegistrationNet((8, 12, 16), 2.5, scales=(1,), width=8)).eval(), torch.rand(1, 2, 8, 12, 16)
    torch.save(network.state_dict(), tmp_path / "model.pt")
    loaded = load_network(tmp_path / "model.pt")
    assert loaded.spacing_mm == 2.5
    assert loaded(pair).equal(network(pair))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading a checkpoint ran code",)


@pytest.mark.parametrize(
    ("change", "message"), [({"width": 8}, "does not fit"), ({"format": 99}, "upgrade"), (Trap(), "plain tensors")]
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, change, message):
    network = RegistrationNet((8, 8, 8), 1.0)
    if isinstance(change, dict):
        change = torch.tensor(list(json.dumps(json.loads(network.settings_text) | change).encode()))
    torch.save(network.state_dict() | {"settings": change}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load_network(tmp_path / "model.pt")


def test_bfloat16_training_keeps_the_field_in_float32(monkeypatch):
    network, pairs = shaken(RegistrationNet((8, 12, 12), 1.0)), torch.rand(2, 2, 8, 12, 12)
    fields = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda answer=has_bfloat16: answer)
        fields.append(network(pairs, stages=True))
    batch = {"image": pairs, "inside": torch.ones_like(pairs)}
    sum(RegistrationLoss(LowRankLoss(), 0.1, 2.5)({"fields": fields[1]}, batch).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert fields[1][-1].dtype == torch.float32
    assert 0 < (fields[1][-1] - fields[0][-1]).norm() < 0.1 * fields[0][-1].norm()


@pytest.mark.parametrize("members", [2, 3, 7])
@pytest.mark.parametrize("implicit", [False, True])
def test_a_group_network_takes_any_number_of_members_in_any_order(members, implicit):
    network, images = (
        shaken(RegistrationNet((8, 12, 12), 1.0, grouped=True)).eval(),
        torch.rand(1, 1 + members, 8, 12, 12),
    )
    order = torch.arange(members + implicit).roll(1)
    fields = network(images, implicit)
    shuffled = images[:, order] if implicit else images[:, [0, *(order + 1)]]
    torch.testing.assert_close(network(shuffled, implicit), fields[order], atol=2e-3, rtol=0)
    assert fields.abs().max() > 0.02
    assert (fields.sum(0).abs().max() < 1e-4) == implicit
    assert implicit or not network(images[:, :2]).allclose(fields[:1], atol=1e-3)  # the others have a say


def test_format_1_keeps_the_layout_that_released_checkpoints_have():
    network = RegistrationNet((8, 12, 16), 2.5)
    assert (
        network.settings_text
        == '{"format": 1, "shape": [8, 12, 16], "spacing_mm": 2.5, "scales": [2, 1, 1], "width": 16}'
    )
    layout = [(name, tuple(weights.shape)) for name, weights in network.named_parameters()]
    assert zlib.crc32(repr(layout).encode()) == 3683165012
