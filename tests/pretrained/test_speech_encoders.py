"""Reading wav2vec 2.0 and HuBERT."""

import json

import jax
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests import tiny_speech_encoders

LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
HUBERT = {"model_type": "hubert", "feat_proj_layer_norm": False, "num_conv_pos_embeddings": 5}


@pytest.mark.parametrize("settings", [{}, LARGE, HUBERT], ids=["base", "large", "hubert"])
def test_a_packed_row_gives_what_transformers_gives_for_each_recording(tmp_path, settings):
    transformers = pytest.importorskip("transformers", reason="needs the extra `benchmarks`")
    import torch

    tiny_speech_encoders.save(tmp_path, **settings)
    model = transformers.AutoModel.from_pretrained(tmp_path)

    def theirs(samples):
        return model(torch.tensor(samples)[None])[0][0].detach().numpy()

    module, params, prepare = hj.pretrained.load_encoder(str(tmp_path))
    samples = prepare(np.random.default_rng(0).normal(1, 3, 4000))
    segments = np.repeat([7, 2, 0], [10 * module.hop, 2001, 399])
    ours = jax.jit(module.apply)({"params": params}, samples, segments)
    first, second = theirs(samples[segments == 7]), theirs(samples[segments == 2])
    expected = np.zeros_like(theirs(samples))
    expected[: len(first)], expected[10 : 10 + len(second)] = first, second
    np.testing.assert_allclose(ours, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"add_adapter": True}, "add_adapter True .* not supported"),
        ({"num_hidden_layers": 1}, "encoder.layers.1.* has no place"),
        ({"conv_kernel": [20, 12]}, "calls for"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tmp_path, change, message):
    tiny_speech_encoders.save(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=message):
        hj.pretrained.load_encoder(str(tmp_path))
