"""`dicomnode inspect`"""

import tempfile
from pathlib import Path

from dicomnode.cli.terminal import AsJson, Paths, importing, print_json, print_table, say, watched


def inspect(paths: Paths, as_json: AsJson = False) -> None:
    """Say what some files hold, and whether each stack is a sound volume."""
    with importing():
        from dicomnode.imaging.files import find
        from dicomnode.imaging.series import stacks_of
        from dicomnode.imaging.summary import nifti_summary, stack_summary

    with tempfile.TemporaryDirectory(prefix="dicomnode-") as scratch:
        found = find(paths, Path(scratch), watched)
        stacks = [
            stack_summary(stack) for stack in watched(stacks_of(found.images), "Reading pixels")
        ]
        stacks += [nifti_summary(path, name) for path, name in found.nifti]
    skipped = [{"file": name, "reason": f"It {reason}."} for name, reason in found.skipped]
    if as_json:
        print_json({"stacks": stacks, "skipped": skipped})
        return
    rows = [
        {
            "stack": stack["title"],
            "modality": stack["modality"],
            "size": " x ".join(map(str, stack["size"] or ())),
            "spacing (mm)": " x ".join(f"{mm:.4g}" for mm in stack["spacing"] or () if mm),
            "range": " to ".join(f"{value:.6g}" for value in stack["range"] or ()),
            "usable": " ".join(
                ["yes" if stack["usable"] else f"no: {stack['reason']}", *stack["notes"]]
            ),
        }
        for stack in stacks
    ]
    if rows:
        print_table(rows)
    else:
        say("No images were found.")
    for name, reason in found.skipped:
        say(f"Skipped {name}: it {reason}.")
