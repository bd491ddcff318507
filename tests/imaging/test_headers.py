from pydicom import uid
from pydicom.datadict import keyword_for_tag

from dicomnode.imaging.instances import read_instance
from tests.support.scans import encode, series


def facts(instance):
    values = {tag: instance.tags.get(keyword_for_tag(tag)) for tag in instance.tags.elements}
    return values, instance.syntax, instance.header.pixel_offset, instance.damage


def test_the_file_before_never_changes_what_is_read(data, tmp_path):
    paths = series(tmp_path / "a", SpecificCharacterSet="ISO_IR 144", PatientName="Иванов")[:3]
    same_bytes = "Иванов".encode("iso8859_5").decode("latin_1")
    paths += series(tmp_path / "b", SpecificCharacterSet="ISO_IR 100", PatientName=same_bytes)[:3]
    encode(paths[1::3], uid.ImplicitVRLittleEndian)
    for folder in sorted((data / "dicom").glob("*/dicom")):
        paths += sorted(folder.iterdir())[:2]
    alone = [read_instance(path) for path in paths]
    for before in alone:
        before = read_instance(before.path, like=before)
        for expected in alone:
            assert facts(read_instance(expected.path, like=before)) == facts(expected)
