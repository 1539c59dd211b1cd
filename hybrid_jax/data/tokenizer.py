"""A pretrained model's tokenizer, set up as the transformers library would set it up."""

import json
from typing import Any

from hybrid_jax.data.hub import ModelFiles
from hybrid_jax.errors import UserError, extra

_OPTIONS = "tokenizer_config.json"

# transformers builds these classes from the vocabulary and the options, whatever tokenizer.json
# says of the rest. For the others, that file says everything.
_WORD_PIECE = "BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"
_AS_SAVED = (
    "RobertaTokenizer",
    "XLMRobertaTokenizer",
    "CamembertTokenizer",
    "PreTrainedTokenizer",
    "TokenizersBackend",
)


def read_tokenizer(files: ModelFiles, usual_class: str, vocabulary: int) -> str:
    """A model's tokenizer as JSON, for text that is already split into words.

    Args:
        files: the model's.
        usual_class: transformers' class for such a model, if its files name none.
        vocabulary: the number of subwords that the model has vectors for.
    """
    options = files.settings(_OPTIONS) if files.has(_OPTIONS) else {}
    named = options.get("tokenizer_class") or files.settings("config.json").get("tokenizer_class")
    kind = str(named or usual_class).removesuffix("Fast")
    if kind not in _WORD_PIECE + _AS_SAVED:
        raise files.refusal(
            f"has tokenizer_class {named!r}, which is not supported. "
            f"These are: {', '.join(_WORD_PIECE + _AS_SAVED)}."
        )
    if not files.has("tokenizer.json"):
        if kind in _AS_SAVED:
            raise files.refusal(f"has no tokenizer.json, which its tokenizer_class {kind} needs.")
        if not files.has("vocab.txt"):
            raise files.refusal("has neither tokenizer.json nor vocab.txt.")
    try:
        tokenizer = _saved(files)
        # With no options at all, tokenizer.json is the only record of how the model read text.
        if kind in _WORD_PIECE and (options or not files.has("tokenizer.json")):
            _set_up_word_piece(files, tokenizer, options)
        _add_tokens(files, tokenizer, options)
    except UserError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"Cannot read the tokenizer of {files.name!r}: {error}") from None
    _check_size(files, tokenizer, vocabulary)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    described = json.loads(tokenizer.to_str())
    steps = described["pre_tokenizer"] or {}
    for step in steps.get("pretokenizers", [steps]):
        if "add_prefix_space" in step:  # the space that marks a word's start
            step["add_prefix_space"] = True
    return json.dumps(described, ensure_ascii=False, separators=(",", ":"))


def _saved(files: ModelFiles) -> Any:
    library = extra("tokenizers")
    if files.has("tokenizer.json"):
        return library.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    return library.Tokenizer(library.models.WordPiece.from_file(str(files.folder / "vocab.txt")))


def _set_up_word_piece(files: ModelFiles, tokenizer: Any, options: dict[str, Any]) -> None:
    """BERT's way of cutting text, with transformers' default for each option that is left out."""
    library = extra("tokenizers")
    if not isinstance(tokenizer.model, library.models.WordPiece):
        raise files.refusal(
            f"has no WordPiece vocabulary, as BERT's tokenizer needs. "
            f"Give its tokenizer_class in {_OPTIONS}."
        )
    if files.has("special_tokens_map.json") and "added_tokens_decoder" not in options:
        options = options | files.settings("special_tokens_map.json")

    def special(role: str) -> tuple[str, int]:
        token = options.get(f"{role}_token") or f"[{role.upper()}]"
        token = token["content"] if isinstance(token, dict) else token
        if (number := tokenizer.token_to_id(token)) is None:
            raise files.refusal(f"lacks the subword {token}. Give its {role}_token in {_OPTIONS}.")
        return token, number

    tokenizer.normalizer = library.normalizers.BertNormalizer(
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        strip_accents=options.get("strip_accents"),
        lowercase=options.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = library.processors.BertProcessing(special("sep"), special("cls"))
    tokenizer.model.unk_token = special("unk")[0]


def _add_tokens(files: ModelFiles, tokenizer: Any, options: dict[str, Any]) -> None:
    """The tokens that were added after the vocabulary was made, where it lacks them."""
    added = {int(number): x for number, x in options.get("added_tokens_decoder", {}).items()}
    if not added and files.has("added_tokens.json"):
        added = {
            number: {"content": x} for x, number in files.settings("added_tokens.json").items()
        }
    known = tokenizer.get_added_tokens_decoder()
    for number in sorted(set(added) - set(known)):
        tokenizer.add_tokens([extra("tokenizers").AddedToken(**added[number])])
        if tokenizer.token_to_id(token := added[number]["content"]) != number:
            raise files.refusal(f"numbers the added token {token!r} {number}, which does not fit.")


def _check_size(files: ModelFiles, tokenizer: Any, vocabulary: int) -> None:
    """Special tokens may lack vectors: a user's text is never read as one of them."""
    special = {number for number, x in tokenizer.get_added_tokens_decoder().items() if x.special}
    if set(range(vocabulary, size := tokenizer.get_vocab_size())) - special:
        raise files.refusal(f"has vectors for {vocabulary} subwords, but its tokenizer has {size}.")
