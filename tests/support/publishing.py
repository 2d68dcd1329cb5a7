from dataclasses import replace

from cranker.localnet.standin.models import standin_model


def model_files(name="tale", matrix_bytes=(4_096, 5_000), **changes):
    """The arguments of `publish_model` for a stand-in model."""
    model = replace(
        standin_model("quick"),
        name=name,
        matrix_bytes=matrix_bytes,
        turns_per_token=len(matrix_bytes) + 1,
    )
    weights = model.weights()
    return {
        "name": name,
        "config": weights.config,
        "sections": list(weights.sections),
        "weights_hash": weights.weights_hash,
    } | changes
