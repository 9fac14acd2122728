import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from torchmlpr import GPRegressor, InputError, Trainer, load
from torchmlpr.kernels import RBF, Deep, Stationary


def make():
    kernel = "matern32 + rbf(dims=[day]) * periodic(period=fixed(365.25), dims=[day]) + polynomial(dims=[dose, site])"
    return GPRegressor(kernel, mean="linear", target_transform="log")


@pytest.fixture
def model(table):
    return make().fit(table.drop(columns="growth"), table.growth, y_variance=1e-3, trainer=Trainer(device="cpu"))


@pytest.fixture
def file(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_every_kind_of_copy_is_whole(model, file, table):
    expected, fresh = model.predict(table), make()
    fresh.load_state_dict({name: tensor.clone() for name, tensor in model.state_dict().items()})
    for twin in (load(file), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), fresh):
        assert torch.equal(twin.predict(table).mean, expected.mean)
        assert torch.equal(twin.predict(table).stddev, expected.stddev)
        assert twin.summary() == model.summary()
        assert twin.fit(table.drop(columns="growth"), table.growth).kernel[1][1].period.item() == pytest.approx(365.25)


def test_a_fresh_process_needs_only_the_file(model, file):
    program = "import sys, torchmlpr; m = torchmlpr.load(sys.argv[1]); print(m.predict(m.x).mean.tolist())"
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", program, file]))
        == model.predict(model.x).mean.tolist()
    )


def test_a_model_without_data_and_one_in_float32(wave, tmp_path):
    GPRegressor("rbf(lengthscale=2)").save(tmp_path / "empty")
    assert str(load(tmp_path / "empty").kernel) == "rbf(lengthscale=2)"
    GPRegressor().float().condition(*wave).save(tmp_path / "single")
    assert load(tmp_path / "single").predict([1.0]).mean.dtype == torch.float32


class Cauchy(Stationary):
    def profile(self, r):
        return 1 / (1 + r**2)


def test_own_modules_are_filled_in_and_shared_ones_stay_shared(wave, tmp_path):
    twice = RBF()
    model = GPRegressor(Deep(torch.nn.Linear(1, 2)) + Cauchy(dims=[]) + twice + twice).condition(*wave)
    model.save(file := tmp_path / "own")
    with pytest.raises(InputError, match=r'modules=\{"kernel.terms.0.network": Linear'):
        load(file)
    with pytest.raises(InputError, match="does not fit the modules"):
        load(file, modules={"Linear": torch.nn.Linear(1, 3), "Cauchy": Cauchy()})
    loaded = load(file, modules={"kernel.terms.0.network": torch.nn.Linear(1, 2), "Cauchy": Cauchy()})
    np.testing.assert_array_equal(loaded.predict(wave[0]).mean, model.predict(wave[0]).mean)
    assert loaded.kernel[2] is loaded.kernel[3]


def test_a_failed_refit_of_a_network_keeps_the_model(surface):
    model = GPRegressor(Deep(torch.nn.Linear(3, 2))).condition(*surface)
    before = model.predict(surface[0]).mean
    with pytest.raises(InputError, match=r"network failed on inputs of shape \(90, 2\)"):
        model.fit(surface[0][:, :2], surface[1])
    assert torch.equal(model.predict(surface[0]).mean, before)


def rewrite(file, change):
    with safetensors.safe_open(file, "pt") as opened:
        description = json.loads(opened.metadata()["torchmlpr"])
    tensors = safetensors.torch.load(file.read_bytes())
    file.write_bytes(safetensors.torch.save(tensors, {"torchmlpr": json.dumps(description | change)}))


def rewrite_as_version_1(file, change):
    """That version has no checksum."""
    with safetensors.safe_open(file, "pt") as opened:
        description = json.loads(opened.metadata()["torchmlpr"]) | {"format_version": 1}
    del description["sha256"]
    tensors = safetensors.torch.load(file.read_bytes())
    change(description, tensors)
    file.write_bytes(safetensors.torch.save(tensors, {"torchmlpr": json.dumps(description)}))


def shorten(name):
    return lambda file: rewrite_as_version_1(file, lambda _, tensors: tensors.update({name: tensors[name][:-1]}))


def name_a_function(description, _):
    description["structure"] = {"class": "os.system", "arguments": {}}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-20]), "cut short"),
        (lambda file: torch.save({}, file), "not a safetensors file"),
        (lambda file: file.write_bytes(safetensors.torch.save({"w": torch.ones(1)})), "another program"),
        (lambda file: rewrite(file, {"format_version": 99}), "format version 99"),
        (lambda file: rewrite_as_version_1(file, name_a_function), "does not know"),
        (lambda file: file.write_bytes(file.read_bytes()[:-600] + bytes(600)), "damaged.*checksum"),
        (lambda file: rewrite(file, {"format_version": 1}), "damaged.*checksum"),
        (lambda file: rewrite(file, {"sha256": None}), "damaged.*checksum"),
        (shorten("_y"), "damaged: its training data differ"),
        (shorten("kernel.terms.0.log_lengthscale"), "damaged: .*lengthscale has the shape"),
        (lambda file: rewrite(file, {"state": {}}), "is damaged"),
        (lambda file: file.unlink(), "no file"),
    ],
)
def test_a_bad_file_is_explained(damage, cause, file):
    damage(file)
    with pytest.raises(InputError, match=cause):
        load(file)


def test_no_changed_byte_gives_other_numbers(file, rng):
    whole = file.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    for place in [*rng.integers(0, header, 100), *rng.integers(header, len(whole), 100)]:
        changed = bytearray(whole)
        changed[place] = (changed[place] + rng.integers(1, 256)) % 256
        file.write_bytes(changed)
        with pytest.raises(InputError, match=file.name):
            load(file)


def test_a_failed_save_leaves_the_old_file(model, file, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="No space"):
        GPRegressor().save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(sys.platform == "win32", reason="links and permissions differ there")
def test_saving_follows_a_link_and_keeps_the_permissions(file):
    (link := file.with_name("latest")).symlink_to(file)
    file.chmod(0o600)
    GPRegressor().save(link)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600
    assert load(file).columns is None


def test_a_folder_is_no_name_to_save_under(model):
    with pytest.raises(InputError, match="is a folder"):
        model.save("")
