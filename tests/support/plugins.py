"""Installs plug-ins in a folder, for PYTHONPATH, and writes models for them."""

import os

PROBE = '''
from dicomnode.sdk import Finding, Input, Kind, Measurement, Pipeline, codes

SPOT = Kind("block", codes.LESION, codes.ABNORMALITY)


class Plugin(Pipeline):
    """Gives its model's logit twice, so that one can be dropped."""

    inputs = {"ct": Input(modality="CT")}
    kinds = [SPOT]

    def run(self, case):
        logit = case.model("level").predict(case.volume("ct"))["block"].array.mean()
        measured = [Measurement("logit", logit, codes.ATTENUATION, codes.COUNT)]
        return [Finding(SPOT, case.volume("ct").above(hu), measured) for hu in (300, 0)]
'''


def install(folder, name, source, group="dicomnode.pipelines"):
    """A package whose entry point is the `Plugin` of its source."""
    package, info = folder / f"plugin_{name}", folder / f"plugin_{name}-1.0.dist-info"
    for path in (package, info):
        path.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: plugin-{name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = plugin_{name}:Plugin\n")
    return package


def put_on_path(monkeypatch, folder):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def level(folder, logit, **changes):
    """A model that gives one logit everywhere."""
    import torch

    from dicomnode.learning.folder import Spec, write_folder

    spec = Spec(
        name="level", version="1.0", evidence="real", architecture="unet",
        arguments={"widths": [2, 2]}, inputs=("ct",), outputs=("block",), spacing_mm=(4, 4, 4),
        window=(0, 1),
    ).model_copy(update=changes)  # fmt: skip
    network = spec.network()
    for name, parameter in network.named_parameters():
        torch.nn.init.constant_(parameter, logit if name.endswith("bias") else 0)
    write_folder(folder, spec, network, "")
    return folder


def install_probe(folder, name):
    """A pipeline whose own model gives 1."""
    return level(install(folder, name, PROBE) / "models" / "level", 1, name=None)
