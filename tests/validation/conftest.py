import pytest

from tests.support.plugins import install, level, put_on_path

ORGANS = '''
from dicomnode.sdk import *

LIVER = Kind("liver", codes.LIVER)
LESION = Kind("lesion", codes.LESION, codes.ABNORMALITY, site=codes.LIVER)


class Plugin(Pipeline):
    """A liver above 150 HU, and lesions above a limit. That of the last slices has no size."""

    inputs = {"ct": Input(modality="CT", max_slice_mm=6.0)}
    kinds = (LIVER, LESION)
    options = {"liver": Option(True)}

    def limit(self, case):
        return 300

    def run(self, case):
        ct = case.volume("ct")
        if not (liver := ct.above(150)):
            raise Refusal("There is no liver. Send another series.")
        found = [Finding(LIVER, liver, [volume_of(liver)])] * case.options["liver"]
        for mask in ct.above(self.limit(case)).components():
            sizes = [] if mask.box[0].start > 9 else [volume_of(mask), long_axis_of(mask)]
            side = codes.LEFT if mask.centroid_lps[0] > 0 else codes.RIGHT
            found.append(Finding(LESION, mask, sizes, [Attribute("side", codes.LATERALITY, side)]))
        return found

    def report(self, case, findings):
        return Report(findings[::-1])
'''
LEARNT = """
import plugin_organs


class Plugin(plugin_organs.Plugin):
    def limit(self, case):
        return 100 * case.model("level").predict(case.volume("ct"))["block"].array.mean()
"""


@pytest.fixture(scope="package", autouse=True)
def plugins(tmp_path_factory):
    """The pipeline `organs`; and `learnt`, whose limit is a hundred times its model's logit."""
    folder = tmp_path_factory.mktemp("plugins")
    install(folder, "organs", ORGANS)
    package = install(folder, "learnt", LEARNT)
    level(package / "models" / "level", 7.5, name=None)
    with pytest.MonkeyPatch.context() as patch:
        put_on_path(patch, folder)
        yield
