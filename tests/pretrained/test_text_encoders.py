"""Reading text encoders: their outputs, their files, and their tokenizers."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.pretrained.text import recorded_module
from tests import tiny_encoders
from tests.enumeration import close
from tests.tiny_encoders import CONFIGS, PIECES

SEQUENCES = [2, 4, 5, 9, 10, 15, 6, 11, 3], [2, 13, 14, 3]


def load(folder, *arguments, **options):
    return hj.pretrained.load_encoder(str(folder), *arguments, **options)


@pytest.fixture
def bert(tmp_path):
    return tiny_encoders.save(tmp_path / "bert", "bert")


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason="needs the extra `benchmarks`")


@pytest.mark.parametrize("family", CONFIGS)
def test_a_packed_row_gives_what_each_sequence_gives_alone(tmp_path, family):
    encoder = load(tiny_encoders.save(tmp_path, family))
    module = recorded_module(json.loads(json.dumps(encoder.record())))
    assert (module, encoder.family) == (encoder.module, family)
    subwords = np.array([*SEQUENCES[0], *SEQUENCES[1], -7, 99])
    outputs = jax.jit(module.apply)(
        {"params": encoder.params}, subwords, np.repeat([5, 2, 0], [9, 4, 2])
    )
    close(outputs[:13], np.vstack([tiny_encoders.reference(family, x) for x in SEQUENCES]), 2e-5)
    assert not outputs[13:].any()


@pytest.mark.parametrize("family", CONFIGS)
def test_the_reference_is_what_transformers_computes(transformers, tmp_path, family):
    import torch

    folder = tiny_encoders.save(tmp_path / "ours", family)
    model = transformers.AutoModel.from_pretrained(folder)
    theirs = model(torch.tensor(SEQUENCES[:1])).last_hidden_state[0].detach().numpy()
    close(tiny_encoders.reference(family, SEQUENCES[0]), theirs, 2e-5)

    before = load(folder)
    model.save_pretrained(folder)  # with every key, in the library's newest spelling
    after = load(folder)
    assert after.module == before.module
    jax.tree.map(np.testing.assert_array_equal, after.params, before.params)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "answerdotai/ModernBERT-base",
    ],
)
def test_real_models_give_what_transformers_gives(transformers, name):
    import torch

    try:
        encoder = load(name)
    except UserError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    sentences = [["Time", "flies", "unbelievably", "(", "naïve", ")"], ["So", "it", "goes"]]
    windows = encoder.splitter()(sentences)
    segments = np.repeat([1, 2], windows.lengths)  # both in one row
    ours = jax.jit(encoder.module.apply)({"params": encoder.params}, windows.subwords, segments)
    texts = ["".join(f" {word}" for word in words) for words in sentences]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    del encoder
    model, kept = transformers.AutoModel.from_pretrained(name), inputs["attention_mask"] > 0
    with torch.no_grad():
        theirs = model(**inputs).last_hidden_state[kept].numpy()
        precise = model.double()(**inputs).last_hidden_state[kept].numpy()
    # On one of these words, ModernBERT magnifies transformers' own rounding to 1e-3.
    rounding = abs(theirs - precise).max(1)
    assert (abs(ours - theirs).max(1) < np.maximum(1e-4, 2 * rounding)).all()
    assert (rounding > 5e-5).sum() <= 1


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("bert", {"model_type": "gpt2"}, "has model_type 'gpt2'"),
        ("bert", {"hidden_act": "relu"}, "has hidden_act 'relu' in config.json"),
        ("bert", {"position_embedding_type": "relative_key"}, "has position_embedding_type"),
        ("bert", {"pruned_heads": {"0": [1]}}, "has pruned_heads"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "has auto_map"),
        ("roberta", {"is_decoder": True}, "has is_decoder True"),
        ("electra", {"quantization_config": {}}, "has quantization_config"),
        ("distilbert", {"activation": "relu"}, "has activation 'relu'"),
        ("modernbert", {"mlp_bias": True}, "has mlp_bias True"),
        ("modernbert", {"layer_types": ["full_attention"]}, "an entry for each layer"),
        (
            "modernbert",
            {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}},
            "has rope_parameters.full_attention.rope_type 'yarn'",
        ),
        ("bert", {"num_attention_heads": 3}, "has 3 heads, which do not divide its size"),
        ("bert", {"num_hidden_layers": 3}, r"lacks encoder\.layer\.2\."),
        ("bert", {"num_hidden_layers": 1}, r"has encoder\.layer\.1\..* has no place"),
        ("bert", {"intermediate_size": 16}, r"dense\.\w+ of shape \(.*20.* calls for \(16"),
        ("roberta", {"max_position_embeddings": 12}, r"shape \(14, 16\), .* calls for \(12, 16\)"),
        ("modernbert", {"vocab_size": 30}, r"shape \(24, 16\), .* calls for \(30, 16\)"),
    ],
)
def test_a_config_that_we_would_not_follow_is_refused(tmp_path, family, changes, message):
    with pytest.raises(UserError, match=message):
        load(tiny_encoders.save(tmp_path, family, **changes))


def cut_into_two_files(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    homes = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for file in set(homes.values()):
        part = {name: x for name, x in tensors.items() if homes[name] == file}
        safetensors.numpy.save_file(part, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (folder / "model.safetensors").unlink()


def test_only_the_weights_file_or_the_files_of_its_index_are_read(bert):
    expected = tiny_encoders.tensors("bert")["embeddings.word_embeddings.weight"]
    stale = {"bert.embeddings.word_embeddings.weight": 0 * expected}
    for name in "model_old", "model-00003-of-00003":
        safetensors.numpy.save_file(stale, bert / f"{name}.safetensors")
    close(load(bert, 1).params["words"]["embedding"], expected)
    cut_into_two_files(bert)
    close(load(bert, 1).params["words"]["embedding"], expected)
    (bert / "part-1.safetensors").unlink()
    with pytest.raises(UserError, match=r"has no usable part-1\.safetensors"):
        load(bert)
    (bert / "model.safetensors.index.json").unlink()
    with pytest.raises(UserError, match=r"bert' has no model\.safetensors"):
        load(bert)


def test_the_hub_is_called_once_and_for_the_revision(bert, tmp_path, monkeypatch):
    calls = []

    def download(name, revision, allow_patterns):
        calls.append((name, revision))
        (snapshot := tmp_path / "abc123").mkdir(exist_ok=True)
        for file in set(allow_patterns) & {path.name for path in bert.iterdir()}:
            shutil.copy(bert / file, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert load("some/model", 1, revision="v2").commit == "abc123"
    assert calls == [("some/model", "v2")]
    cut_into_two_files(bert)
    shutil.rmtree(tmp_path / "abc123")
    assert load("some/model", 1).module.layers == 1
    assert calls[1:] == [("some/model", None), ("some/model", "abc123")]
    with pytest.raises(UserError, match="is a folder, so it has no revision 'v2'"):
        load(bert, revision="v2")


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        ("GatedRepoError", 401, "it is gated. Accept its terms .* `hf auth login`"),
        ("RepositoryNotFoundError", 401, "no such model, or it is private .* HF_TOKEN"),
        ("RevisionNotFoundError", 404, "it has no revision 'v9'"),
        ("HfHubHTTPError", 500, "could not be fetched from the hub: 500 Error"),
    ],
)
def test_the_hubs_refusal_says_what_to_do(monkeypatch, kind, status, message):
    def download(*arguments, **options):
        response = SimpleNamespace(status_code=status, headers={}, request=None)
        raise getattr(huggingface_hub.errors, kind)(f"{status} Error", response=response)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(UserError, match=message):
        load("some/model", revision="v9")


def test_windows_lose_no_word_and_read_each_with_context(bert):
    words = ["Ann", "Bo", "in", "Oslo", "#"]
    windows = load(bert).splitter()([words * 6, [], ["\u200b", "[SEP]", "An" + "n" * 30, "in"]])
    assert max(windows.lengths) == 12 and set(windows.sentences) == {0, 2}
    assert [PIECES[i] for i in windows.subwords[windows.firsts]] == [
        *["An", "Bo", "in", "Os", "#"] * 6,
        *["[UNK]", "[UNK]", "An", "in"],
    ]
    assert set(windows.firsts[4:26] % 12) <= set(range(3, 9))


TOKENIZER_OPTIONS = [
    ({"model_max_length": 12}, "ano 東 京 [UNK]"),
    ({"do_lower_case": False}, "Año 東 京 [UNK]"),
    ({"do_lower_case": True, "strip_accents": False}, "año 東 京 [UNK]"),
    ({"do_lower_case": False, "strip_accents": True}, "Ano 東 京 [UNK]"),
    ({"tokenize_chinese_chars": False, "unk_token": "[MASK]"}, "ano 東 ##京 [MASK]"),
    ({"added_tokens_decoder": {"23": {"content": "zed", "normalized": True}}}, "ano 東 京 zed"),
]


@pytest.fixture(params=["vocab.txt", "tokenizer.json"])
def tokenizer_case(request, bert):
    """Writes options, and gives our subwords. A tokenizer.json here is always a cased one."""

    def subwords(options):
        pieces = PIECES[:-1] if "added_tokens_decoder" in options else PIECES
        (bert / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
        if request.param == "tokenizer.json":
            cased = tokenizers.BertWordPieceTokenizer(str(bert / "vocab.txt"), lowercase=False)
            cased.save(str(bert / "tokenizer.json"))
        (bert / "tokenizer_config.json").write_text(json.dumps(options))
        return load(bert, 1).splitter()([["Año", "東京", "Zed"]]).subwords.tolist()

    return subwords


@pytest.mark.parametrize(("options", "expected"), TOKENIZER_OPTIONS)
def test_the_tokenizers_options_are_followed(tokenizer_case, options, expected):
    numbers = {piece: number for number, piece in enumerate(PIECES)} | {"zed": 23}
    assert tokenizer_case(options) == [2, *map(numbers.get, expected.split()), 3]


@pytest.mark.parametrize("options", [options for options, _ in TOKENIZER_OPTIONS])
def test_the_subwords_are_those_of_transformers(transformers, tokenizer_case, bert, options):
    ours = tokenizer_case(options)
    assert ours == transformers.AutoTokenizer.from_pretrained(bert)("Año 東京 Zed").input_ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "tokenizer_class 'BertJapaneseTokenizer'"),
        ({"tokenizer_class": "XLMRobertaTokenizerFast"}, r"has no tokenizer\.json"),
        ({"cls_token": "<s>"}, "lacks the subword <s>. Give its cls_token"),
        (
            {"added_tokens_decoder": {"24": {"content": "new"}}},
            "24 subwords, but its tokenizer has 25",
        ),
    ],
)
def test_a_tokenizer_that_we_would_not_follow_is_refused(bert, options, message):
    (bert / "tokenizer_config.json").write_text(json.dumps(options))
    with pytest.raises(UserError, match=message):
        load(bert, 1)
