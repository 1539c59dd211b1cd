"""The `system` section of a speech config: what follows the encoder, and how it is trained."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from pydantic import Field, PositiveFloat, PositiveInt

from hybrid_jax import losses, mbr, nn
from hybrid_jax.data.lexicons import SILENCE
from hybrid_jax.errors import UserError
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.logspace import logsumexp
from hybrid_jax.structures.state_graph import Graph, StateGraph
from hybrid_jax.structures.state_graph import speech as graphs
from hybrid_jax.tasks.speech.inventory import FILLER, Inventory
from hybrid_jax.tasks.speech.network import features_by_slot
from hybrid_jax.tasks.speech.recordings import Recording
from hybrid_jax.training.problem import Params
from hybrid_jax.training.sections import Section

GRAPH_DECODERS = ("viterbi", "sampled_edit")
_MIN_VARIANCE = 0.3  # of a Gaussian over the network's outputs
_LEAST_VARIANCE = 0.01  # of a Gaussian over the features, whose own variance is 1
_QUIET, _SAMPLE = 0.2, 200  # silence starts from this share of the frames of so many recordings
_MUCH = 0.33  # of the frames are pauses; read speech that is cut closely has about a sixth
_FIRST_WEIGHT = 0.05  # of the frames' log-likelihoods, when annealing begins
Words = list[list[list[int]]]  # each word's pronunciations


class System(Section):
    """Here `outputs` are the network's [slots, frames, size], and `head` the system's weights."""

    decoders: ClassVar[tuple[str, ...]] = GRAPH_DECODERS
    uses_times: ClassVar[bool] = False  # whether it trains on timed phones, where there are any
    has_network: ClassVar[bool] = True  # if not, the `outputs` are the features themselves

    def topology(self, inventory: Inventory) -> graphs.Topology:
        raise NotImplementedError

    def size(self, inventory: Inventory) -> int:
        """Of the network's output."""
        return len(inventory.phones) * self.topology(inventory).per_phone

    def init(self, key: Array, inventory: Inventory, size: int) -> Params:
        """The weights that follow the network, if any. A frame has `size` features."""
        return {}

    def observations(self, outputs: Array) -> Array:
        """Log-posteriors. Raw logits vary most among states that are all improbable."""
        return jnp.log(jax.nn.softmax(outputs) + 1e-3)

    def scores(self, head: Params, outputs: Array, inventory: Inventory) -> Array:
        """The log-likelihood of each state, up to a constant for each frame."""
        return jax.nn.log_softmax(outputs)

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        """What `loss` needs of one recording. Raises if it cannot be trained on."""
        raise NotImplementedError

    def stack(self, targets: Sequence[PyTree]) -> PyTree:
        """The targets as arrays with one entry for each recording. Sequences are padded with -1."""
        padded = np.full((len(targets), max(1, *map(len, targets))), -1, np.int32)
        for row, target in zip(padded, targets, strict=True):
            row[: len(target)] = target
        return padded

    def loss(
        self, head: Params, outputs: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Array:
        """For each slot."""
        raise NotImplementedError

    def search(
        self, decoder: str, head: Params, outputs: Array, lengths: Array, inventory: Inventory
    ) -> Any:
        """The `mbr.Transcript` of a decoder that uses no graph. Phone n has the label n + 1."""
        raise NotImplementedError


def check_fits(recording: Recording, needed: int) -> None:
    """Refuse a transcript that needs more frames than its audio has."""
    if needed > recording.frames:
        remedy = " A lower features.stack gives more." if recording.heard().shape[1] > 1 else ""
        raise UserError(
            f"{recording.utterance.place}: the transcript needs {needed} frames and the audio has "
            f"{recording.frames}.{remedy}"
        )


def fewest_frames(words: Words, topology: graphs.Topology) -> int:
    """That any alignment of the words takes."""
    return topology.shortest * sum(min(map(len, word)) for word in words)


def with_filler(scores: Any, inventory: Inventory, topology: graphs.Topology) -> Any:
    """Scores in which the filler is the mean of all speech; for NumPy arrays or JAX's."""
    # CTC's first output is its blank, of which most frames of a word consist.
    phones = np.repeat(inventory.phones, topology.per_phone)
    phones = np.array(["", *phones]) if topology.states == "ctc" else phones
    phones = np.expand_dims(phones, tuple(range(scores.ndim - 1)))
    is_speech, xp = (phones != FILLER) & (phones != SILENCE), scores.__array_namespace__()
    speech = xp.where(is_speech, scores, -np.inf)
    peak = speech.max(-1, keepdims=True)
    total = xp.exp(speech - peak).sum(-1, keepdims=True)
    return xp.where(phones == FILLER, peak + xp.log(total / int(is_speech.sum())), scores)


def _framed(targets: Array, frames: int) -> Array:
    """Padded labels for each frame, cut or padded to a batch's width."""
    missing = max(frames - targets.shape[1], 0)
    return jnp.pad(targets[:, :frames], ((0, 0), (0, missing)), constant_values=-1)


class _Hybrid(System):
    states: Annotated[
        Literal["short"] | Annotated[int, Field(ge=2)], Field(union_mode="left_to_right")
    ] = Field(
        "short",
        description="The number of left-to-right states in each phone's model. With short, a "
        "phone has an entry state and an optional looping one, so that it can last a single "
        "frame.",
    )
    acoustic_scale: PositiveFloat = Field(
        1.0,
        description="The weight of the frames' scores against the graph's in decoding. After "
        "training, a value that is tuned on development data takes its place.",
    )

    def topology(self, inventory: Inventory) -> graphs.Topology:
        return graphs.Topology(
            len(inventory.phones), self.states, tuple(inventory.durations) or None
        )

    def _all_phones(self, scores: Array, lengths: Array, inventory: Inventory) -> Chain:
        """The phone bigram. Nearly every pair of its states has an arc, so a chain is faster."""
        graph = graphs.phone_bigram(self.topology(inventory), inventory.bigram_table).graph
        return Chain(scores, graph.dense(), graph.start, graph.end, lengths=lengths)

    def _graph(self, recording: Recording, words: Words, inventory: Inventory) -> Graph:
        topology = self.topology(inventory)
        check_fits(recording, fewest_frames(words, topology))
        return graphs.transcript(topology, words, inventory.silence, inventory.bigram_table).graph


class Frames(_Hybrid):
    """A classifier of frames, trained on timed phones. The HMM takes posteriors over priors."""

    kind: Literal["frames"] = "frames"
    decoders: ClassVar[tuple[str, ...]] = (*GRAPH_DECODERS, "framewise")
    uses_times: ClassVar[bool] = True

    def scores(self, head: Params, outputs: Array, inventory: Inventory) -> Array:
        return jax.nn.log_softmax(outputs) - np.array(inventory.log_priors, np.float32)[None, None]

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        topology = self.topology(inventory)
        return np.concatenate(
            [topology.stretch(*x) for x in inventory.frame_phones(recording, step)]
        )

    def loss(
        self, head: Params, outputs: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Array:
        chosen = jax.nn.one_hot(_framed(targets, outputs.shape[1]), outputs.shape[2], dtype=bool)
        return -jnp.where(chosen, jax.nn.log_softmax(outputs), 0).sum((1, 2))

    def search(
        self, decoder: str, head: Params, outputs: Array, lengths: Array, inventory: Inventory
    ) -> Any:
        # Merging runs of each frame's best phone is greedy CTC decoding with no blank.
        phones = logsumexp(outputs.reshape(*outputs.shape[:2], len(inventory.phones), -1), -1)
        logits = jnp.pad(phones, ((0, 0), (0, 0), (1, 0)), constant_values=-jnp.inf)
        return jax.vmap(mbr.ctc_greedy)(logits, lengths)


class SequenceTrained(_Hybrid):
    """A network that scores the HMM's states, trained from a flat start with no alignments."""

    kind: Literal["hmm"] = "hmm"
    criterion: Literal["conditional", "likelihood"] = Field(
        "conditional",
        description="What training maximises. conditional is the probability of the transcript "
        "given the audio. likelihood is only for study, because the network collapses under it.",
    )

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        return self._graph(recording, words, inventory)

    def stack(self, targets: Sequence[PyTree]) -> PyTree:
        return Graph.stack(targets) if isinstance(targets[0], Graph) else super().stack(targets)

    def likelihood(
        self, scores: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Array:
        """log p(audio, transcript), or log p(audio, phones) for targets that give each frame's."""
        if isinstance(targets, Graph):
            return StateGraph(scores, targets, lengths).log_partition()
        phones = np.arange(scores.shape[2])[None, None] // self.topology(inventory).per_phone
        clamped = jnp.where(
            _framed(targets, scores.shape[1])[..., None] == phones, scores, -jnp.inf
        )
        return self._all_phones(clamped, lengths, inventory).log_partition()

    def loss(
        self, head: Params, outputs: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Array:
        scores = self.scores(head, outputs, inventory)
        if self.criterion == "likelihood":
            return -self.likelihood(scores, lengths, targets, inventory)
        scores *= self.acoustic_scale
        rivals = self._all_phones(scores, lengths, inventory).log_partition()
        return rivals - self.likelihood(scores, lengths, targets, inventory)


class GMM(SequenceTrained):
    """A network whose outputs are a GMM-HMM's observations. It uses any timed phones."""

    kind: Literal["gmm"] = "gmm"  # type: ignore[assignment]
    criterion: Literal["conditional", "likelihood", "em"] = Field(  # type: ignore[assignment]
        "conditional",
        description="What training maximises. conditional, the probability of the transcript "
        "given the audio, and likelihood both train the network with the GMM. em fits the GMM "
        "alone.",
    )
    components: PositiveInt = Field(
        2, description="The number of diagonal Gaussians in each state's mixture."
    )
    acoustic_scale: PositiveFloat = Field(
        0.1,
        description="The weight of the frames' scores against the graph's in decoding. After "
        "training, a value that is tuned on development data takes its place.",
    )

    uses_times: ClassVar[bool] = True

    def _module(self, inventory: Inventory) -> linen.Module:
        return nn.GMMEmissions(self.size(inventory), self.components)

    def init(self, key: Array, inventory: Inventory, size: int) -> Params:
        return self._module(inventory).init(key, jnp.zeros((1, self.size(inventory))))["params"]

    def scores(self, head: Params, outputs: Array, inventory: Inventory) -> Any:
        return self._module(inventory).apply({"params": head}, self.observations(outputs))

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        if not recording.utterance.phones:
            return self._graph(recording, words, inventory)
        phones, sizes = zip(*inventory.frame_phones(recording, step), strict=True)
        if min(sizes) < self.topology(inventory).shortest:
            raise UserError(
                f"{recording.utterance.place}: a phone has fewer frames than system.states."
            )
        return np.repeat(phones, sizes)


class MixtureSteps(NamedTuple):
    """Expectation-maximisation for the GMM, on the outputs of a network that stays as it is."""

    system: Any
    network: linen.Module
    inventory: Inventory

    def expect(self, params: Params, inputs: PyTree, targets: PyTree) -> tuple[Array, PyTree]:
        outputs = self.network.apply({"params": params["network"]}, inputs)
        scores = self.system.scores(params["head"], outputs, self.inventory)

        def likelihood(scores: Array) -> Array:
            return self.system.likelihood(scores, inputs.lengths, targets, self.inventory).sum()

        total, occupancy = jax.value_and_grad(likelihood)(scores)
        frames = (jax.lax.collapse(x, 0, 2) for x in (self.system.observations(outputs), occupancy))
        return -total, nn.GMMEmissions.mixture(params["head"]).statistics(*frames)

    def maximise(self, params: Params, statistics: PyTree) -> Params:
        """The pseudocount keeps every component's log-weight finite."""
        mixture = nn.GMMEmissions.mixture(params["head"])
        mixture = mixture.maximise(statistics, jnp.array(_MIN_VARIANCE), jnp.array(1e-3))
        return params | {"head": nn.GMMEmissions.parameters(mixture)}


class Gaussians(_Hybrid):
    """A Gaussian over the features for each state, trained by Baum-Welch from a flat start.

    There is no network. It recognises poorly, but a model that hears so little context at once
    places boundaries more sharply than any other here.
    """

    kind: Literal["gaussians"] = "gaussians"
    states: int = Field(
        3, ge=2, description="The number of left-to-right states in each phone's model."
    )
    acoustic_scale: PositiveFloat = Field(
        0.1, description="The weight of the frames' log-likelihoods, in alignment and for words."
    )
    smoothing: PositiveFloat = Field(
        600.0,
        description="Each state's variances are drawn towards the mean of all the states', which "
        "counts as this many frames.",
    )
    annealing: PositiveInt = Field(
        9, description="The epochs in which the frames' weight in training rises from 0.05 to 1."
    )

    decoders: ClassVar[tuple[str, ...]] = ("viterbi",)
    has_network: ClassVar[bool] = False

    def topology(self, inventory: Inventory) -> graphs.Topology:
        return graphs.Topology(len(inventory.phones), self.states)

    def init(self, key: Array, inventory: Inventory, size: int) -> Params:
        shape = self.size(inventory), size
        return {"means": jnp.zeros(shape), "variances": jnp.ones(shape), "epochs": jnp.zeros(())}

    def initial(self, recordings: Sequence[Recording], inventory: Inventory) -> Params:
        """Where much of the audio is pauses, silence starts from the quietest frames.

        Phones would otherwise learn to begin and end with silence. Where pauses are few, a wholly
        flat start is better, since many of the quietest frames are then the closures of stops.
        """
        sample = [x.analysis() for x in recordings[:: -(-len(recordings) // _SAMPLE)]]
        if inventory.silence is None or np.mean([_paused(x.loudness) for x in sample]) < _MUCH:
            return {}
        quiet = np.concatenate(
            [x.features[x.loudness <= np.quantile(x.loudness, _QUIET)] for x in sample]
        )
        quiet = ((quiet - inventory.mean) / inventory.deviation).reshape(len(quiet), -1)
        means = np.zeros((self.size(inventory), quiet.shape[1]), np.float32)
        variances = np.ones_like(means)
        means[: self.states] = quiet.mean(0)  # silence is the first phone
        variances[: self.states] = np.maximum(quiet.var(0), _LEAST_VARIANCE)
        return {"means": means, "variances": variances}

    def scores(self, head: Params, outputs: Array, inventory: Inventory) -> Array:
        """The features have variance 1, so the square can be expanded into one matrix product."""
        means, variances = head["means"], head["variances"]
        weights = jnp.concatenate([means / variances, -0.5 / variances], 1)
        constants = -0.5 * (means**2 / variances + jnp.log(2 * jnp.pi * variances)).sum(1)
        scores = (
            jnp.matmul(_powers(outputs), weights.T, precision="highest") + constants[None, None]
        )
        if inventory.filler:
            return with_filler(scores, inventory, self.topology(inventory))
        return scores

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        check_fits(recording, fewest_frames(words, topology := self.topology(inventory)))
        return graphs.transcript(topology, words, inventory.silence).graph

    def stack(self, targets: Sequence[PyTree]) -> PyTree:
        return Graph.stack(targets)


def _paused(loudness: np.ndarray) -> float:
    """The share of a recording's frames that lie in the lowest quarter of its range of loudness."""
    low, high = np.quantile(loudness, [0.05, 0.95])
    return float(np.mean(loudness < low + (high - low) / 4))


def _powers(features: Array) -> Array:
    return jnp.concatenate([features, features**2], -1)


class BaumWelch(NamedTuple):
    """Expectation-maximisation for `Gaussians`.

    At first the frames count for little, so that the model commits to no alignment before it has
    learned something (deterministic annealing; Ueda and Nakano 1998).
    """

    system: Gaussians
    inventory: Inventory

    def expect(self, params: Params, inputs: PyTree, targets: PyTree) -> tuple[Array, PyTree]:
        head, features = params["head"], features_by_slot(inputs)
        weight = _FIRST_WEIGHT ** jnp.maximum(1 - head["epochs"] / self.system.annealing, 0)

        def likelihood(scores: Array) -> Array:
            return StateGraph(scores, targets, inputs.lengths).log_partition().sum()

        scores = weight * self.system.scores(head, features, self.inventory)
        total, occupancy = jax.value_and_grad(likelihood)(scores)
        sums = jnp.einsum("sfk,sfd->kd", occupancy, _powers(features), precision="highest")
        return -total / weight, (occupancy.sum((0, 1))[:, None], sums)

    def maximise(self, params: Params, statistics: PyTree) -> Params:
        """A state that has had no frame stays as wide as all the data."""
        counts, (sums, squares) = statistics[0], jnp.split(statistics[1], 2, 1)
        means = sums / jnp.maximum(counts, 1)
        scatter = jnp.maximum(squares - sums * means, 0)
        pooled = jnp.maximum(scatter.sum(0, keepdims=True) / counts.sum(), _LEAST_VARIANCE)
        variances = (scatter + self.system.smoothing * pooled) / (counts + self.system.smoothing)
        variances = jnp.where(counts < 1, 1, jnp.maximum(variances, _LEAST_VARIANCE))
        return {
            "head": {"means": means, "variances": variances, "epochs": params["head"]["epochs"] + 1}
        }


class CTC(System):
    """Connectionist temporal classification over each word's first pronunciation."""

    kind: Literal["ctc"] = "ctc"
    beam: PositiveInt = Field(
        16, description="The number of transcripts that the beam decoder keeps at each step."
    )
    decoders: ClassVar[tuple[str, ...]] = ("greedy", "beam", *GRAPH_DECODERS)

    def topology(self, inventory: Inventory) -> graphs.Topology:
        return graphs.Topology(len(inventory.phones), "ctc")

    def size(self, inventory: Inventory) -> int:
        return len(inventory.phones) + 1

    def target(
        self, recording: Recording, words: Words, inventory: Inventory, step: float
    ) -> PyTree:
        labels = np.array([phone + 1 for word in words for phone in word[0]], np.int32)
        check_fits(recording, len(labels) + int((labels[1:] == labels[:-1]).sum()))
        return labels

    def loss(
        self, head: Params, outputs: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Array:
        return losses.ctc(outputs, lengths, targets, (targets >= 0).sum(1))

    def search(
        self, decoder: str, head: Params, outputs: Array, lengths: Array, inventory: Inventory
    ) -> Any:
        one = partial(mbr.ctc_beam, width=self.beam) if decoder == "beam" else mbr.ctc_greedy
        return jax.vmap(one)(outputs, lengths)


class Transducer(CTC):
    """The transducer over each word's first pronunciation. It recognises phones, not words."""

    kind: Literal["transducer"] = "transducer"  # type: ignore[assignment]
    beam: PositiveInt = Field(
        8, description="The number of transcripts that the beam decoder keeps at each step."
    )
    hidden: PositiveInt = Field(
        64,
        description="The number of units in the transducer's prediction network and in its joint "
        "network.",
    )
    decoders: ClassVar[tuple[str, ...]] = ("greedy", "beam")

    def size(self, inventory: Inventory) -> int:
        return self.hidden

    def _module(self, inventory: Inventory) -> linen.Module:
        return nn.Transducer(len(inventory.phones) + 1, self.hidden)

    def init(self, key: Array, inventory: Inventory, size: int) -> Params:
        ones = jnp.ones(1, jnp.int32)
        inputs = jnp.zeros((1, 1, self.hidden)), ones, ones[None], ones
        return self._module(inventory).init(key, *inputs)["params"]

    def loss(
        self, head: Params, outputs: Array, lengths: Array, targets: PyTree, inventory: Inventory
    ) -> Any:
        sizes = (targets >= 0).sum(1)
        return self._module(inventory).apply({"params": head}, outputs, lengths, targets, sizes)

    def search(
        self, decoder: str, head: Params, outputs: Array, lengths: Array, inventory: Inventory
    ) -> Any:
        module, width = self._module(inventory), self.beam if decoder == "beam" else 1
        return module.apply({"params": head}, outputs, lengths, width, method="search")


AnySystem = Annotated[
    SequenceTrained | Frames | GMM | Gaussians | CTC | Transducer, Field(discriminator="kind")
]
