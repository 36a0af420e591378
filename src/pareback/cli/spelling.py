"""Messages name options as Python does. On the command line they are flags."""

import re
import shlex
from ast import literal_eval
from collections.abc import Container
from contextlib import suppress

import click

_QUOTED = r"""(?:'[^'\n]*'|"[^"\n]*")"""
_VALUE = rf"{_QUOTED}|[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?|True|False|[\[(][^\[\]()\n]*[\])]"
#: Quoted text is matched first, and left alone: it is the user's own. So is a bare word, which may be a column.
_MENTION = re.compile(
    rf"(?<!\w){_QUOTED}(?!\w)|(?<![^\s(])(?:`(?P<word>\w+)`|(?P<name>\w+)=(?P<value>{_VALUE})?(?![\w/]))"
)


def as_flags(message: str, names: Container[object] = ()) -> str:
    """Respell `option=value` and an option in backticks as the command's flags, but never the user's own text."""
    context = click.get_current_context(silent=True)
    command = context and context.command
    if context and isinstance(command, click.Group):
        command = command.commands.get(context.invoked_subcommand or "")
    options = {each.name: each for each in (command.params if command else ()) if isinstance(each, click.Option)}
    typed = re.sub(r"(?<!\S)--[\w-]+=", "", (context and context.obj) or "")

    def respell(match: re.Match[str]) -> str:
        option = options.get(match["word"] or match["name"])
        if option is None or match[0] in names or match[0] in typed:
            return match[0]
        value = match["value"]
        if value == "False" and (opposite := options.get(f"no_{option.name}")):
            return opposite.opts[0]
        if option.is_flag and value in ("True", "False"):
            return option.opts[0] if value == "True" else next(iter(option.secondary_opts), f"no {option.opts[0]}")
        return option.opts[0] if value is None else f"{option.opts[0]} {_for_shell(value)}"

    return _MENTION.sub(respell, message)


def _for_shell(text: str) -> str:
    with suppress(ValueError, SyntaxError):
        value = literal_eval(text)
        text = shlex.quote(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    return text
