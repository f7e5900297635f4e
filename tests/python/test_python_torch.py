"""The Python package with torch, which is too large a download for CI."""

import sys

import numpy as np
import pytest
import qmill
from cli_support import ROOT
from package_support import call

torch = pytest.importorskip("torch", reason="pip install torch onnxscript")
nn = torch.nn


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 6 * 6, 5))


def sqnr_db(expected, outputs):
    (actual,) = outputs.values()
    expected = expected.detach().numpy()
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


def test_a_module_compiles_from_a_loader_and_stays_as_it_was():
    module, x = network(), torch.randn(40, 3, 8, 8)
    module[1].eval()
    dataset = torch.utils.data.TensorDataset(x, torch.arange(40) % 5)
    loader = torch.utils.data.DataLoader(dataset, batch_size=16, shuffle=True)
    model = qmill.compile(module, calibration=loader)
    assert [part.training for part in module][:2] == [True, False]
    assert model.evaluate(loader, against=module).sqnr_db > 30

    expected = module.eval()(x[:1])
    for given in (x[:1].clone().requires_grad_(), x[0].bfloat16(), x[0].double()):
        assert sqnr_db(expected, model.run(given)) > 25
    same = [qmill.compile(module, data).to_bytes() for data in (x, dataset)]
    assert same[0] == same[1]


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids=None, gain=None, labels=None):
        return self.table(ids) * gain


def test_a_dict_feeds_parameters_by_name():
    module = Pair()
    batch = {"gain": torch.rand(30, 6, 1), "ids": torch.randint(10, (30, 6))}
    model = qmill.compile(module, [batch | {"labels": torch.zeros(30)}])
    assert [port.name for port in model.inputs] == ["ids", "gain"]
    assert sqnr_db(module(**batch), model.run_all(batch)) > 25


def test_files_need_an_example(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(8, 3, 8, 8)))
    with pytest.raises(qmill.Error, match="example="):
        qmill.compile(network(), tmp_path)
    model = qmill.compile(network(), tmp_path, example=torch.zeros(4, 3, 8, 8))
    assert model.outputs[0].shape == [4, 5]


def test_the_example_writes_firmware(tmp_path):
    printed = call(sys.executable, ROOT / "examples/torch_to_firmware.py", tmp_path)
    assert float(printed.split("top-1")[1].split("%")[0]) > 70
    call(
        "arm-none-eabi-gcc",
        "-mcpu=cortex-m4",
        "-Werror",
        "-c",
        "fashion.c",
        cwd=tmp_path,
    )
