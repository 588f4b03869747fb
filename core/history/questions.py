"""The error that asks the user to resolve an ambiguous input."""

from collections.abc import Sequence

from plantmap.core.common.errors import InputError


class Question(InputError):
    """The input has more than one valid interpretation, and a read option selects one.

    Args:
        prompt: The ambiguity, worded for any interface.
        option: The keyword argument of `read_history` that resolves it.
        choices: The valid values of `option`; empty if they cannot be enumerated.
        column: The column whose role is in question, if `option` is `roles`; `choices` are then its roles.
        cli_hint: How to answer on the command line. The message is `prompt` followed by this.
    """

    def __init__(
        self, prompt: str, option: str = "", choices: Sequence[str | bool] = (), *, column: str = "", cli_hint: str = ""
    ) -> None:
        super().__init__(f"{prompt} {cli_hint}".strip())
        self.prompt = prompt
        self.option = option
        self.choices = tuple(choices)
        self.column = column
