"""Flax modules that compute potentials: embeddings, encoders, and heads that return structures.

Encoders take `segments`, an integer for each position: 0 for padding, and otherwise a number that
the positions of one sequence share. So a row may hold several sequences, and a boolean mask serves
for rows of one. Nothing passes between sequences, and padding never changes a result.
"""

from hybrid_jax.nn.biaffine import BiaffineHead
from hybrid_jax.nn.convolution import CNN, SentenceCNN, WindowMLP
from hybrid_jax.nn.coupled import CoupledChainsHead, CoupledHead
from hybrid_jax.nn.embedding import CharacterCNN, Subwords, TokenEmbedding, Tokens
from hybrid_jax.nn.graphs import GraphCRF, SpatialMRF, displacement_graph
from hybrid_jax.nn.heads import CRFHead, SegmentHead, SoftmaxHead
from hybrid_jax.nn.images import HeatMaps, ResNet
from hybrid_jax.nn.modern_bert import ModernBERT
from hybrid_jax.nn.recurrent import LSTM, RNN
from hybrid_jax.nn.sparse import SparseFeatures, SparseScores
from hybrid_jax.nn.speech import GMMEmissions, Transducer
from hybrid_jax.nn.transformer import TextEncoder, Transformer
from hybrid_jax.nn.wav2vec import Wav2Vec2

__all__ = [
    "CNN",
    "LSTM",
    "RNN",
    "BiaffineHead",
    "CRFHead",
    "CharacterCNN",
    "CoupledChainsHead",
    "CoupledHead",
    "GMMEmissions",
    "GraphCRF",
    "HeatMaps",
    "ModernBERT",
    "ResNet",
    "SegmentHead",
    "SentenceCNN",
    "SoftmaxHead",
    "SparseFeatures",
    "SparseScores",
    "SpatialMRF",
    "Subwords",
    "TextEncoder",
    "TokenEmbedding",
    "Tokens",
    "Transducer",
    "Transformer",
    "Wav2Vec2",
    "WindowMLP",
    "displacement_graph",
]
