import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from scenes import MODELS, dark_photo

from lowlight_ext import enhance
from lowlight_ext.networks import PolyNet, SelfEnNet, load_network, store


def test_the_papers_networks_have_their_published_sizes():
    sizes = [sum(p.numel() for p in model.parameters()) for model in (SelfEnNet(), PolyNet())]
    assert sizes == [189_824, 283_539]


def test_each_shipped_file_is_named_by_its_hash():
    for path in store.weights_path("photo").parent.iterdir():
        network = load_network(path)
        assert path.stem == f"{network.architecture}-{network.digest[:12]}"


@pytest.mark.parametrize("name", MODELS)
def test_shipped_weights_say_what_made_them(name):
    tensors, metadata = store.read_file(store.weights_path(name))
    assert metadata["format_version"] == "1"
    assert metadata["command"].startswith(f"lowlight train {name} ")
    assert "LOL" in metadata["training_data"] or name == "fluorescence"
    assert tensors.keys() == load_network(name).state_dict().keys()


def test_options_survive_a_weights_file(tmp_path):
    model = PolyNet(degree=2, branches=2)
    (tmp_path / "w").write_bytes(store.serialise(model, {}))
    x = torch.rand(1, 3, 9, 14)
    assert torch.equal(load_network(tmp_path / "w")(x), model(x))


def test_a_rewritten_file_is_loaded_again(tmp_path):
    results = []
    for _ in range(2):
        (tmp_path / "new").write_bytes(store.serialise(PolyNet(branches=1), {}))
        results.append(enhance(dark_photo(), model=(tmp_path / "new").replace(tmp_path / "w")))
    assert not np.array_equal(*results)


def test_loading_leaves_the_random_sequence_alone():
    state = torch.get_rng_state()
    load_network("photo")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda good: b"", "neither"),
        (lambda good: good[: len(good) // 2], "not a usable"),
        (lambda good: good[:-2] + bytes([good[-2] ^ 1, good[-1]]), "checksum"),
        (lambda good: good.replace(b'"format_version":"1"', b'"format_version":"9"'), "newer"),
        (lambda good: safetensors.torch.save({"a": torch.ones(1)}), "not written by"),
    ],
)
def test_damaged_weights_are_named(tmp_path, spoil, cause):
    (tmp_path / "bad").write_bytes(spoil(store.weights_path("photo").read_bytes()))
    with pytest.raises(ValueError, match=f"model: .*bad.*{cause}"):
        enhance(dark_photo(), model=tmp_path / "bad")


def test_pickled_code_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"model": Trap()}, tmp_path / "zipped")
    (tmp_path / "plain").write_bytes(pickle.dumps(Trap(), protocol=2))
    for name in ("zipped", "plain"):
        with pytest.raises(ValueError, match="not a usable weights file"):
            load_network(tmp_path / name)
    assert not (tmp_path / "sprung").exists()
