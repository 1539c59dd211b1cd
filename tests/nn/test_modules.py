import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax import nn
from hybrid_jax.nn import layers
from hybrid_jax.training.config import TrainConfig
from tests.enumeration import close, normal

KEY = jax.random.key(0)
ENCODERS = [
    nn.WindowMLP(6, width=5, layers=2),
    nn.CNN(6, layers=3, dilation=2),
    nn.SentenceCNN(6, reach=2),
    nn.SentenceCNN(6, pool="sequence"),
    nn.RNN(6, layers=2),
    nn.LSTM(6, layers=2),
    nn.LSTM(6, bidirectional=False),
]


def randomised(module, *inputs):
    """Parameters with nothing left at zero."""
    leaves, tree = jax.tree.flatten(jax.eval_shape(module.init, KEY, *inputs))
    return tree.unflatten([x / 2 for x in normal(0, *(leaf.shape for leaf in leaves))])


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda e: type(e).__name__)
def test_padding_and_neighbours_never_change_a_result(encoder):
    a, b = normal(1, (1, 4, 3), (1, 4, 3))
    row = np.concatenate([a, b, np.full((1, 2, 3), np.nan, np.float32)], 1)
    segments = np.array([[1, 1, 1, 1, 2, 2, 2, 2, 0, 0]])
    params = randomised(encoder, row, segments)

    @jax.jit
    def run(x, segments):
        output, pull_back = jax.vjp(lambda p: encoder.apply(p, x, segments), params)
        return output, pull_back(jnp.ones_like(output))

    packed, gradient = run(row, segments)
    alone, expected = run(np.concatenate([a, b]), np.ones((2, 4), bool))
    close(packed[0, :8], alone.reshape(8, -1))
    assert not packed[0, 8:].any()
    jax.tree.map(close, gradient, expected)


def test_the_sentence_network_takes_the_maximum_over_every_word_at_its_distance():
    module, (x,) = nn.SentenceCNN(5, width=1, reach=2), normal(2, (7, 3))
    weights = randomised(module, x, np.ones(7, bool))["params"]
    filters = x @ weights["convolution"]["kernel"] + weights["convolution"]["bias"]
    distance = np.clip(np.arange(7) - np.arange(7)[:, None], -2, 2)
    pooled = (filters + weights["distances"][distance + 2]).max(1).clip(0)
    expected = (pooled @ weights["layer"]["kernel"] + weights["layer"]["bias"]).clip(0)
    close(jax.jit(module.apply)({"params": weights}, x, np.ones(7, bool)), expected)


def test_lstm_value_and_gradient_are_the_textbooks():
    lstm, mask = nn.LSTM(3), np.ones(5, bool)
    x, weights = normal(2, (5, 2), (5, 6))
    params = randomised(lstm, x, mask)

    def direction(p, name, x):
        def step(state, x):
            layer = p[f"{name}_0_input"]
            gates = x @ layer["kernel"] + layer["bias"] + state[0] @ p[f"{name}_0_recurrent"]
            i, f, g, o = jnp.split(gates, 4)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h

        return jax.lax.scan(step, (jnp.zeros(3), jnp.zeros(3)), x)[1]

    def textbook(p, x):
        return jnp.hstack(
            [
                direction(p["params"], "forward", x),
                direction(p["params"], "backward", x[::-1])[::-1],
            ]
        )

    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda p, x, f=f: (f(p, x) * weights).sum(), (0, 1)))(params, x)
        for f in (lambda p, x: lstm.apply(p, x, mask), textbook)
    )
    jax.tree.map(close, ours, theirs)


def test_the_lstm_has_a_gradient_for_bfloat16_inputs():
    lstm, mask, (x,) = nn.LSTM(3), np.ones(5, bool), normal(2, (5, 2))
    params = randomised(lstm, x, mask)
    gradient = jax.jit(jax.grad(lambda x: lstm.apply(params, x, mask).sum()))
    close(gradient(jnp.asarray(x, jnp.bfloat16)).astype(np.float32), gradient(x), 0.05)


def test_a_words_vector_does_not_depend_on_its_padding():
    cnn, word = nn.CharacterCNN(9, 4, 5), np.array([[3, 4, 5]])
    params = randomised(cnn, word)
    close(cnn.apply(params, word), cnn.apply(params, np.pad(word, ((0, 0), (0, 6)))))


def test_dropout_keeps_the_mean_and_is_off_outside_training():
    mlp, x, mask = (
        nn.WindowMLP(64, width=1, dropout=0.25),
        np.ones((500, 1), np.float32),
        np.ones(500, bool),
    )
    params = jax.tree.map(jnp.ones_like, randomised(mlp, x, mask))
    dropped = mlp.apply(params, x, mask, train=True, rngs={"dropout": KEY})
    close([(dropped == 0).mean(), dropped.mean()], [0.25, 2], 0.01)
    close(mlp.apply(params, x, mask), 2)


TAGS = hj.TagSet.for_spans(["X"], "iob2")
HEADS = [nn.SoftmaxHead(TAGS), nn.CRFHead(TAGS), nn.CRFHead(TAGS, "network"), nn.SegmentHead(1, 3)]


@pytest.mark.parametrize("head", HEADS, ids=["softmax", "table", "network", "segment"])
def test_a_head_gives_the_same_structure_packed_or_padded(head):
    (features,), lengths = normal(3, (2, 4, 5)), np.array([4, 2])
    params = randomised(head, features, lengths)
    log_z = jax.jit(lambda *inputs: hj.log_partition(head.apply(params, *inputs)))
    close(log_z(features.reshape(1, 8, 5), lengths, np.array([0, 4])), log_z(features, lengths))


@pytest.mark.parametrize(
    ("head", "train", "allowed"),
    [(0, True, True), (0, False, False), (1, True, False), (2, True, False)],
)
def test_only_the_softmax_head_in_training_ignores_the_scheme(head, train, allowed):
    (features,) = normal(3, (2, 5))
    structure = HEADS[head].apply(randomised(HEADS[head], features), features, train=train)
    assert np.isfinite(hj.score(structure, np.array([[0, 2], [2, 2]]))).tolist() == [allowed] * 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_precision_of_training_reaches_every_convolution(precision):
    (images,), resnet = normal(4, (1, 32, 32, 3)), nn.ResNet(32)
    gradient = jax.jit(jax.grad(lambda p: resnet.apply(p, images)[-1].sum()))
    params = jax.eval_shape(resnet.init, KEY, images)
    with TrainConfig(precision=precision).products():
        lowered = gradient.lower(params)
    lines = [x for x in lowered.as_text().splitlines() if "stablehlo.convolution" in x]
    assert {"bf16" in line for line in lines} == {precision == "bfloat16"}
    # All 20 go forward and back, but the first has no gradient for the images.
    assert precision == "float32" or len(lines) == 20 * 3 - 1
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(lowered.out_info))


def test_a_convolution_in_bfloat16_is_near_the_one_in_float32():
    x, kernel = normal(5, (1, 4, 9), (3, 4, 3))
    plain = layers.convolve(x, kernel, (1,), "SAME")
    with TrainConfig(precision="bfloat16").products():
        rounded = layers.convolve(x, kernel, (1,), "SAME")
    assert rounded.dtype == np.float32 and 0 < abs(rounded - plain).max() < 0.1
