"""Vectorized mapping of a chunk of JSON documents.

A document that it may not map correctly, such as one with a value that fails to cast, is marked for fallback to
`document_mapper`, which defines the mapping semantics and all error messages.
"""

from collections.abc import Sequence
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.model import standardization
from goldhub.model.envelope import MAX_URI_LENGTH
from goldhub.model.mapping_compiler import CompiledMapping, MappingRule
from goldhub.model.xpath.functions import DictionaryCache, lookup_in_memory
from goldhub.model.xpath.terms import Call, Literal, Path, Term, Variable
from goldhub.model.xsd import TEXT_TYPES, format_xpath_value
from goldhub.tasks.map import kernels
from goldhub.tasks.map.item_columns import (
    ContextFrame,
    DocumentBatch,
    ItemColumn,
    Mask,
    NodePath,
    NotColumnar,
    has_matching_byte,
    join_strings,
    merge_sequences,
    select_nth,
    to_mask,
)

_SINGLE_STRING_FUNCTIONS = (*kernels.SINGLE_ITEM_KERNELS, "concat", "string-join", "joinWords")


class ColumnMapper:
    def __init__(self, mapping: CompiledMapping, dictionaries: DictionaryCache) -> None:
        """Raise NotColumnar if `mapping` cannot be vectorized."""
        is_root_context = isinstance(context := mapping.primary_target.context.term, Path) and not context.steps
        is_supported = mapping.format == "json" and len(mapping.targets) == 1 and is_root_context
        if not is_supported or mapping.entire_record or mapping.lenient or mapping.parameters_module:
            raise NotColumnar
        self._mapping, self._dictionaries = mapping, dictionaries
        self._required_keys: dict[NodePath, list[str]] = {}
        empty_column = pa.array([], pa.string())
        self.map_documents(empty_column, empty_column)  # detects unsupported constructs and collects every required key

    def map_documents(self, roots: pa.Array, uris: pa.Array) -> tuple[pa.Array, pa.Array, Mask]:
        """Return each instance's URI and content, and the fallback mask. Both are undefined where the mask is true."""
        documents = DocumentBatch(roots, self._required_keys)
        frame, target = ContextFrame.from_documents(documents), self._mapping.primary_target
        evaluator = _Evaluator(uris, self._dictionaries, self._mapping.validation is not None)
        contents = evaluator.build_object(frame, target.rules, target.entity.definition.required, is_top_level=True)
        output_uris = evaluator.evaluate_single_text(frame, target.uri.term)
        has_valid_length = pc.and_(
            pc.greater(pc.binary_length(output_uris), 0), pc.less(pc.binary_length(output_uris), MAX_URI_LENGTH - 5)
        )
        frame.mark_fallback(
            frame.context_items, ~to_mask(has_valid_length) | to_mask(pc.match_substring(output_uris, "\0"))
        )
        if not to_mask(has_json_suffix := pc.ends_with(output_uris, "json")).all():
            output_uris = pc.if_else(
                has_json_suffix,
                output_uris,
                join_strings(pc.replace_substring_regex(output_uris, r"\.xml$", ""), ".json"),
            )
        return output_uris, contents, documents.needs_fallback


class _Evaluator:
    def __init__(self, uris: pa.Array, dictionaries: DictionaryCache, validates: bool) -> None:
        self.uris, self.dictionaries, self.validates = uris, dictionaries, validates

    def build_object(
        self, frame: ContextFrame, rules: Sequence[MappingRule], required: Sequence[str], is_top_level: bool
    ) -> pa.Array:
        members = {rule.property.name: self.build_member(frame, rule, is_top_level) for rule in rules}
        for name in required if self.validates else ():
            frame.mark_fallback(
                frame.context_items, to_mask(members.get(name, frame.build_constant(None).values).is_null())
            )
        parts: list[Any] = [frame.build_constant("").values]
        for name, values in members.items():
            key = f",{orjson.dumps(name).decode()}:"
            parts += [pc.if_else(values.is_valid(), key, "") if values.null_count else key, values]
        members_json = join_strings(*parts, "}", null_handling="replace")
        # The first comma becomes the opening brace.
        return pc.if_else(pc.equal(members_json, "}"), "{}", pc.binary_replace_slice(members_json, 0, 1, "{"))

    def build_member(self, frame: ContextFrame, rule: MappingRule, is_top_level: bool) -> pa.Array:
        """Return the property's JSON for each row, or null."""
        prop, items = rule.property, self.evaluate_items(frame, rule.expression.term)
        if rule.structure:
            if items.node_path is None:
                raise NotColumnar
            inner = self.build_object(
                frame.with_context_items(items), rule.rules, rule.structure.required, is_top_level=False
            )
            is_present = pc.and_(items.values.is_valid(), pc.not_equal(inner, "{}" if is_top_level else ""))
            wrapped = join_strings(f"{{{orjson.dumps(rule.structure.name).decode()}:", inner, "}")
            values = items.with_values(wrapped).mask_items(is_present)
            if not prop.many and values.row_indices is not None:
                frame.mark_fallback(second_items := select_nth(values, 2), to_mask(second_items.values.is_valid()))
        elif items.node_path is not None and prop.datatype in TEXT_TYPES and (prop.many or items.row_indices is None):
            values = _to_json_strings(frame, items)
        else:
            texts = frame.get_string_values(items)
            if not prop.many and texts.row_indices is not None:
                texts = ItemColumn(frame.join_items(texts.mask_items(pc.not_equal(texts.values, "")), " "))
            values = kernels.cast_column(frame, texts, prop.datatype)
        joined = frame.join_items(values, ",")
        return join_strings("[", joined, "]") if prop.many else joined

    def evaluate_items(self, frame: ContextFrame, term: Term) -> ItemColumn:
        match term:
            case Path():
                return frame.select(term)
            case Literal(value):
                return frame.build_constant(format_xpath_value(value))
            case Variable("URI"):
                return frame.expand_to_rows(ItemColumn(self.uris))
            case Call(",", ()):
                return frame.build_constant(None)
            case Call(",", parts):
                return merge_sequences([self.evaluate_texts(frame, part) for part in parts])
            case Call("/", (Path() as path, Call("text", ()))):
                texts = self.evaluate_texts(frame, path)
                return texts.mask_items(pc.not_equal(texts.values, ""))
            case Call("[", (Call("," | "[") as selected, Literal(int(position)))):
                return select_nth(self.evaluate_texts(frame, selected), position)
            case Call("[", (selected, Call() as condition)):
                items = self.evaluate_items(frame, selected)
                return items.mask_items(self.evaluate_boolean(frame.with_context_items(items), condition))
            case Call("if", (condition, then_branch, else_branch)):
                condition_mask = self.evaluate_boolean(frame, condition)
                then_items, else_items = (
                    self.evaluate_texts(frame.with_condition(condition_mask), then_branch),
                    self.evaluate_texts(frame.with_condition(~condition_mask), else_branch),
                )
                if then_items.row_indices is None and else_items.row_indices is None:
                    return ItemColumn(pc.if_else(condition_mask, then_items.values, else_items.values))
                return merge_sequences(
                    [
                        then_items.mask_items(condition_mask[then_items.rows]),
                        else_items.mask_items(~condition_mask[else_items.rows]),
                    ]
                )
            case Call(name, (first, *others)):
                return self.evaluate_call(frame, name, first, others)
        raise NotColumnar

    def evaluate_call(self, frame: ContextFrame, name: str, first: Term, others: list[Term]) -> ItemColumn:
        if name == "concat":
            return ItemColumn(join_strings(*(self.evaluate_single_text(frame, term) for term in (first, *others))))
        if name == "joinWords":
            words = (frame.join_items(self.evaluate_texts(frame, term), " ") for term in (first, *others))
            return ItemColumn(standardization.join_words(*words))
        if name in standardization.FORMAT_STANDARDIZERS:
            texts, (standardize, *_) = self.evaluate_texts(frame, first), standardization.FORMAT_STANDARDIZERS[name]
            arguments = (self.evaluate_single_text(frame, term).take(texts.rows) for term in others)
            return texts.with_values(standardize(texts.values, *arguments))
        constants = _get_literal_values(others, keep_numbers=name == "substring")
        if name in kernels.SINGLE_ITEM_KERNELS:
            return kernels.SINGLE_ITEM_KERNELS[name](
                frame, ItemColumn(self.evaluate_single_text(frame, first)), *constants
            )
        texts = self.evaluate_texts(frame, first)
        if name in kernels.PER_ITEM_KERNELS:
            return kernels.PER_ITEM_KERNELS[name](frame, texts, *constants)
        if name in standardization.STANDARDIZERS and constants in ([], ["YMD"], ["DMY"], ["MDY"], ["serial"]):
            return texts.with_values(standardization.STANDARDIZERS[name](texts.values, *constants))
        if name == "string-join":
            return ItemColumn(frame.join_items(texts, "".join(constants)).fill_null(""))
        if name == "memoryLookup":
            return kernels.lookup_values(frame, texts, lambda key: lookup_in_memory(key, *constants))
        if name == "documentLookup":
            return kernels.lookup_values(
                frame, texts, lambda key: self.dictionaries.get_dictionary(*constants).get(key.lower())
            )
        raise NotColumnar

    def evaluate_boolean(self, frame: ContextFrame, term: Term) -> Mask:
        """Return the effective boolean value of `term` for each row."""
        match term:
            case Call("not", (inner,)):
                return ~self.evaluate_boolean(frame, inner)
            case Call("and", (left, right)):
                first = self.evaluate_boolean(frame, left)
                return first & self.evaluate_boolean(frame.with_condition(first), right)
            case Call("or", (left, right)):
                first = self.evaluate_boolean(frame, left)
                return first | self.evaluate_boolean(frame.with_condition(~first), right)
            case Call("exists" | "empty" as name, (inner,)):
                items = self.evaluate_items(frame, inner)
                return frame.has_flagged_item(items, items.values.is_valid()) == (name == "exists")
            case Call("=" | "!=" | "eq" | "ne" as name, (left, Literal(str(text)))) if _is_text(left):
                texts = self.evaluate_texts(frame, left)
                if name in ("eq", "ne"):
                    frame.get_single_text(texts)
                equal = pc.equal(texts.values, text)
                return frame.has_flagged_item(texts, equal if name in ("=", "eq") else pc.invert(equal))
            case Call(name, (first, *others)) if name in kernels.PREDICATE_KERNELS:
                return to_mask(
                    kernels.PREDICATE_KERNELS[name](
                        frame, ItemColumn(self.evaluate_single_text(frame, first)), *_get_literal_values(others)
                    )
                )
            case Call(name) if name in _SINGLE_STRING_FUNCTIONS:
                return to_mask(pc.not_equal(self.evaluate_single_text(frame, term), ""))
            case Path() if (nodes := frame.select(term)).node_path is not None:
                is_false = to_mask(pc.is_in(nodes.values, pa.array(["null", "false"])))
                if nodes.row_indices is not None or not term.steps:
                    frame.mark_fallback(nodes, is_false)
                return frame.has_flagged_item(nodes, pc.and_(nodes.values.is_valid(), pa.array(~is_false)))
        raise NotColumnar

    def evaluate_texts(self, frame: ContextFrame, term: Term) -> ItemColumn:
        return frame.get_string_values(self.evaluate_items(frame, term))

    def evaluate_single_text(self, frame: ContextFrame, term: Term) -> pa.Array:
        return frame.get_single_text(self.evaluate_items(frame, term))


def _to_json_strings(frame: ContextFrame, nodes: ItemColumn) -> ItemColumn:
    """Return `nodes` as JSON strings, skipping the decoding if they are unescaped strings already."""
    nonempty = nodes.mask_items(pc.invert(pc.is_in(nodes.values, pa.array(['""', "null"]))))
    # the source's escaping may differ from the canonical one
    has_escapes = has_matching_byte(nonempty.values, lambda byte: byte == ord("\\"))
    if not has_escapes and pc.all(pc.starts_with(nonempty.values, '"'), min_count=0).as_py():
        return nonempty
    return kernels.cast_column(frame, frame.get_string_values(nonempty), "string")


def _get_literal_values(terms: list[Term], keep_numbers: bool = False) -> list[Any]:
    values = [term.value for term in terms if isinstance(term, Literal)]
    if len(values) < len(terms):
        raise NotColumnar
    return values if keep_numbers else list(map(format_xpath_value, values))


def _is_text(term: Term) -> bool:
    return isinstance(term, Path) or (isinstance(term, Call) and term.name in _SINGLE_STRING_FUNCTIONS)
