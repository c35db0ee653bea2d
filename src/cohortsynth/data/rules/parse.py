"""From a rule's text to its tree. sqlglot reads the SQL, and whatever is not listed here is refused."""

import math
from collections.abc import Collection
from itertools import accumulate

from sqlglot import Parser, Tokenizer, TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token

from cohortsynth.core.errors import InputError
from cohortsynth.data.rules.expression import FUNCTIONS, KEYWORDS, NULL, Expr, call, column, joined, number

_MOST_CHARACTERS = 100_000
_DEEPEST = 40
_BINARY: dict[type, str] = {
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
    exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/",
}  # fmt: skip
_SIGNS = frozenset(("=", "==", "<>", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "(", ")", ",", "."))
_LITERALS = (TokenType.STRING, TokenType.NUMBER, TokenType.IDENTIFIER)
_HINT = """Write it as in sex = 'F' AND "tumour size" > 20: text in single quotes, an odd name in double quotes."""


class _Parser(Parser):
    """Knows no function, so that none is rewritten or given a syntax of its own."""

    FUNCTIONS = {}  # noqa: RUF012
    FUNCTION_PARSERS = {}  # noqa: RUF012


def _tokens(text: str, names: Collection[str]) -> list[Token]:
    """Every word that is no keyword of ours is a name, even where SQL has a use for it."""
    tokens = Tokenizer().tokenize(text)
    known = {name.casefold() for name in names}
    depths = accumulate({TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0) for token in tokens)
    if max(depths, default=0) > _DEEPEST:
        raise RecursionError
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        word = token.text.casefold()
        after = following and following.token_type
        if token.comments:
            raise InputError("bad_rule", "it holds a comment, or two minus signs in a row. Take that out.")
        if token.token_type in _LITERALS or word in KEYWORDS or word in _SIGNS:
            continue
        if word == "date" and after == TokenType.STRING:
            continue
        if after == TokenType.L_PAREN and word not in FUNCTIONS:
            raise InputError(
                "bad_rule", f"there is no function {token.text}. Choose from {', '.join(sorted(FUNCTIONS)).upper()}."
            )
        if token.token_type != TokenType.VAR and not word.isidentifier() and word not in known:
            raise InputError("bad_rule", f"{token.text!r} is not part of the rule language. {_HINT}")
        token.token_type = TokenType.VAR if after == TokenType.L_PAREN else TokenType.IDENTIFIER
    return tokens


def _number(text: str) -> Expr:
    if not math.isfinite(value := float(text)):
        raise InputError("bad_rule", "a number is too large. Correct it.")
    return number(value)


def _name(node: exp.Expr) -> str:
    """Of a column such as sample.yr, which SQL takes for a table and its column."""
    if isinstance(node, exp.Dot):
        return f"{_name(node.this)}.{_name(node.expression)}"
    if isinstance(node, exp.Column):
        return ".".join(map(_name, node.parts))
    if not isinstance(node, exp.Identifier):
        raise ValueError
    return node.name


def _tree(node: exp.Expr, depth: int) -> Expr:
    if depth > _DEEPEST:
        raise RecursionError

    def sub(child: exp.Expr) -> Expr:
        return _tree(child, depth + 1)

    def only(*keys: str) -> None:
        if any(value for key, value in node.args.items() if key not in keys):
            raise ValueError

    def negated(test: Expr) -> Expr:
        return call("not", test) if node.args.get("negate") else test

    match node:
        case exp.Paren():
            return sub(node.this)
        case exp.Column() | exp.Dot():
            return column(_name(node))
        case exp.Literal():
            return Expr(op="text", text=node.this) if node.is_string else _number(node.this)
        case exp.Cast() if node.is_type("date") and node.this.is_string:
            return sub(node.this)
        case exp.Boolean():
            return Expr(op="text", text=str(node.this).lower())
        case exp.Null():
            return NULL
        case exp.And() | exp.Or():
            return joined(node.key, [sub(part) for part in node.flatten()])
        case exp.Not():
            return call("not", sub(node.this))
        case exp.Neg():
            inner = sub(node.this)
            return number(-inner.number) if inner.op == "number" else call("negative", inner)
        case exp.Is() if isinstance(node.expression, exp.Null):
            return negated(call("missing", sub(node.this)))
        case exp.Like():
            return negated(call("like", sub(node.this), sub(node.expression)))
        case exp.In():
            only("this", "expressions")
            return call("in", sub(node.this), *map(sub, node.expressions))
        case exp.Between():
            only("this", "low", "high")
            value = sub(node.this)
            return call("and", call(">=", value, sub(node.args["low"])), call("<=", value, sub(node.args["high"])))
        case exp.Case():
            parts = []
            subject = node.this and sub(node.this)
            for branch in node.args["ifs"]:
                parts += [call("=", subject, sub(branch.this)) if subject else sub(branch.this)]
                parts += [sub(branch.args["true"])]
            return call("case", *parts, *[sub(default) for default in [node.args.get("default")] if default])
        case exp.Anonymous() if (name := node.name.casefold()) in FUNCTIONS:
            if not FUNCTIONS[name][0] <= len(node.expressions) <= FUNCTIONS[name][1]:
                raise InputError("bad_rule", f"{name.upper()} has the wrong number of arguments. Correct them.")
            return call(name, *map(sub, node.expressions))
    if type(node) not in _BINARY:
        raise ValueError
    return call(_BINARY[type(node)], sub(node.this), sub(node.expression))


def parse(text: str, names: Collection[str]) -> Expr:
    """The tree as written, not yet checked against a table. An error's message is to follow a colon."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError("bad_rule", f"it is longer than {_MOST_CHARACTERS:,} characters. Split it into several rules.")
    try:
        (tree,) = _Parser().parse_into(exp.Condition, _tokens(text, names), text)
        if tree is None:
            raise ValueError
        return _tree(tree, 0)
    except RecursionError:
        raise InputError("bad_rule", "it is nested too deeply. Split it into several rules.") from None
    except InputError:
        raise
    except (SqlglotError, ValueError, AttributeError, IndexError):
        raise InputError("bad_rule", f"it cannot be read. {_HINT}") from None
