"""Small wav2vec 2.0 and HuBERT models with random weights, in the files that transformers reads."""

import json

import numpy as np
import safetensors.numpy

SYMBOLS = ["|", "A", "B", "C", "'", "[UNK]", "[PAD]"]
_CONFIG = {
    "model_type": "wav2vec2",
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "conv_dim": (24, 20),
    "conv_kernel": (24, 12),
    "conv_stride": (16, 10),
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": len(SYMBOLS),
}


def _shapes(config):
    """Of each module's weight."""
    shapes = {
        "feature_extractor.conv_layers.0.conv": (24, 1, 24),
        "feature_extractor.conv_layers.0.layer_norm": (24,),
        "feature_extractor.conv_layers.1.conv": (20, 24, 12),
        "feature_projection.projection": (16, 20),
        "encoder.layer_norm": (16,),
    }
    if config.get("feat_extract_norm") == "layer":
        shapes["feature_extractor.conv_layers.1.layer_norm"] = (20,)
    if config.get("feat_proj_layer_norm", True):
        shapes["feature_projection.layer_norm"] = (20,)
    layer = {f"attention.{x}_proj": (16, 16) for x in ("q", "k", "v", "out")} | {
        "layer_norm": (16,),
        "final_layer_norm": (16,),
        "feed_forward.intermediate_dense": (24, 16),
        "feed_forward.output_dense": (16, 24),
    }
    return shapes | {f"encoder.layers.{i}.{k}": x for i in range(2) for k, x in layer.items()}


def save(folder, **settings):
    """Save a model with a CTC head for audio at 8 kHz, and return the head's weight and bias."""
    config, rng, tensors = _CONFIG | settings, np.random.default_rng(0), {}
    for name, shape in _shapes(config).items():
        spread = np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1
        tensors[f"{name}.weight"] = rng.normal(len(shape) == 1, spread, shape)
        if config.get("conv_bias") or not name.endswith(".conv"):
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    taps = config["num_conv_pos_embeddings"]
    for name, shape in ("weight_g", (1, 1, taps)), ("weight_v", (16, 8, taps)), ("bias", 16):
        tensors[f"encoder.pos_conv_embed.conv.{name}"] = rng.normal(0, 0.5, shape)
    head = rng.normal(size=(len(SYMBOLS), 16)), rng.normal(size=len(SYMBOLS))
    tensors = {f"{config['model_type']}.{name}": x for name, x in tensors.items()}
    tensors["lm_head.weight"], tensors["lm_head.bias"] = head
    folder.mkdir(exist_ok=True)
    single = {name: x.astype(np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(single, folder / "model.safetensors", {"format": "pt"})
    files = {
        "config": config,
        "preprocessor_config": {"sampling_rate": 8000, "do_normalize": True},
        "tokenizer_config": {"pad_token": "[PAD]", "word_delimiter_token": "|"},
        "vocab": {symbol: number for number, symbol in enumerate(SYMBOLS)},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return head
