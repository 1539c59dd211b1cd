"""The speech config's keys, and the running of its network over recordings."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import flax.linen as linen
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from hybrid_jax.data.speech import Utterance
from hybrid_jax.errors import UserError, known_decoder
from hybrid_jax.nn.heads import unpack
from hybrid_jax.nn.layers import dense
from hybrid_jax.tasks.batching import Pack, Packed, Sizes, collect, pack
from hybrid_jax.tasks.encoders import Encoder, RecurrentEncoder
from hybrid_jax.tasks.protocol import TaskConfig
from hybrid_jax.tasks.speech.data import SpeechData
from hybrid_jax.tasks.speech.features import Augment, Features, Recording
from hybrid_jax.tasks.speech.inventory import Inventory
from hybrid_jax.tasks.speech.systems import AnySystem, SequenceTrained, check_fits, fewest_frames
from hybrid_jax.training import devices
from hybrid_jax.training.config import TrainConfig
from hybrid_jax.training.task import Params

_BATCH_SECONDS, _SHORT_SECONDS = 60, 8


class SpeechTrainConfig(TrainConfig):
    """How to optimise."""

    batch_seconds: PositiveInt = Field(26, description="Of audio in a step.")


class Settings(TaskConfig):
    """The recogniser."""

    train: SpeechTrainConfig = SpeechTrainConfig()
    data: SpeechData = SpeechData()
    features: Features = Features()
    augment: Augment = Augment()
    encoder: Encoder = RecurrentEncoder()
    system: AnySystem = SequenceTrained()
    decoder: str | None = Field(
        None, description="By default the system's first: viterbi or greedy."
    )


def load(settings: Settings, inventory: Inventory, utterances: list[Utterance]) -> list[Recording]:
    """Recordings to train on: their words are known, and their audio is long enough for them."""

    def checked(item: tuple[Utterance, Callable[[], Recording]]) -> Recording:
        words, recording = inventory.transcript(item[0]), item[1]()
        if not recording.utterance.phones:  # timed phones fit, as their times show
            check_fits(recording, fewest_frames(words, settings.system.topology(inventory)))
        return recording

    recordings = settings.features.recordings(
        utterances, cached=True, even_pauses=inventory.even_pauses
    )
    return settings.data.usable(zip(utterances, recordings, strict=True), checked)


class Network(linen.Module):
    """From packed features to [slots, frames, size]."""

    encoder: linen.Module
    size: int

    @linen.compact
    def __call__(self, packed: Packed, *, train: bool = False) -> Array:
        x = self.encoder(
            packed.inputs.reshape(*packed.segments.shape, -1), packed.segments, train=train
        )
        return unpack(dense(self.size, "outputs")(x), packed.starts)


class Corpus(NamedTuple):
    """Recordings, packed, with their normalised features end to end; 0 for other hosts'."""

    recordings: Sequence[Recording]
    packs: list[Pack]
    features: NDArray[np.float32]

    def packed(self, pack: Pack) -> Packed:
        return Packed(self.features[pack.items], pack.segments, pack.starts, pack.lengths)


class Engine:
    """A network with its inventory and weights, and everything compiled for it so far."""

    def __init__(self, settings: Settings, inventory: Inventory) -> None:
        if (trained := np.shape(inventory.mean)) != settings.features.shape:
            raise UserError(
                f"features: a frame has the shape {settings.features.shape}, but the run whose "
                f"weights are used had {trained}."
            )
        self.settings, self.system, self.inventory = settings, settings.system, inventory
        self.network = Network(settings.encoder.build(), self.system.size(inventory))
        self.params: Params = None
        self.apply = devices.Compiled()
        self._sizes = Sizes(slack=1.0, coarseness=4)

    def decoder(self, name: str | None = None) -> str:
        """A decoder's name, checked; by default the config's."""
        name = name or self.settings.decoder or self.system.decoders[0]
        return known_decoder(name, self.system.decoders)

    def corpus(
        self,
        recordings: Sequence[Recording],
        seconds: float = _BATCH_SECONDS,
        sizes: Sizes | None = None,
    ) -> Corpus:
        """Recordings made ready for the network."""
        step, lengths = self.settings.features.step, [x.frames for x in recordings]
        frames, short = round(seconds / step), round(_SHORT_SECONDS / step)
        packs = pack(lengths, frames, devices.count(), sizes or self._sizes, short)
        mean, deviation = np.array([self.inventory.mean, self.inventory.deviation], np.float32)
        features = np.zeros((sum(lengths), self.settings.features.stack, *mean.shape), np.float32)
        ends = np.cumsum(lengths)
        for i in (i for batch in packs for i in batch.own().members()):
            features[ends[i] - lengths[i] : ends[i]] = (recordings[i].features() - mean) / deviation
        return Corpus(recordings, packs, features)

    def ask(
        self, corpus: Corpus, name: Hashable, function: Callable[..., Any], shared: Any
    ) -> list[Any]:
        """`function(shared, outputs, lengths)` for each recording, compiled once for each name."""

        def query(outputs: Array, pack: Pack) -> Any:
            return self.apply(name, function, outputs, pack.lengths, shared=shared)

        return self.run(corpus, query)

    def run(self, corpus: Corpus, query: Callable[[Array, Pack], Any]) -> list[Any]:
        """Answer `query` about each pack's network outputs, and `collect` the answers."""

        def network(params: Params, packed: Packed) -> Any:
            return self.network.apply({"params": params["network"]}, packed)

        def compute(pack: Pack) -> Any:
            packed = corpus.packed(pack.own())
            return query(self.apply("network", network, packed, shared=self.params), pack)

        return collect(corpus.packs, len(corpus.recordings), compute)
