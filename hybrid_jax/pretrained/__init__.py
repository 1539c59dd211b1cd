"""Pretrained networks and word vectors, from a folder or by their name on the Hugging Face Hub."""

from hybrid_jax.data.vectors import read_vectors
from hybrid_jax.pretrained.loading import load_encoder
from hybrid_jax.pretrained.resnet import Backbone, load_resnet
from hybrid_jax.pretrained.speech import SpeechEncoder
from hybrid_jax.pretrained.text import Encoder

__all__ = ["Backbone", "Encoder", "SpeechEncoder", "load_encoder", "load_resnet", "read_vectors"]
