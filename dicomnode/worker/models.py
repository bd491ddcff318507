"""Proves that a pipeline's models load, before a patient depends on them."""

from dicomnode.worker.discovery import load_pipeline


def load_models(pipeline: str) -> list[str]:
    """The names of its models, or a `UsageError`. This imports torch: call it in a child."""
    from dicomnode.worker.runner import load_model

    folders = load_pipeline(pipeline).model_folders()
    for folder in folders.values():
        load_model(folder)
    return list(folders)
