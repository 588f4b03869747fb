"""Interprets the quality that gateways and historians attach to values."""

import re
from enum import StrEnum
from numbers import Number
from typing import Any

_GOOD_WORDS = ("good", "ok", "true")
_BAD_WORDS = ("bad", "uncertain", "error", "fail", "fault", "invalid", "stale", "timeout", "offline", "disconnected")
_STATUS_CODE_SUFFIX = re.compile(r"\((0x[0-9a-f]{1,8})\)$")  # Telegraf ends an OPC UA status with its code.
_SEVERITY_SHIFT = 30  # The top two bits of an OPC UA StatusCode are 0 for Good.


class QualityCodes(StrEnum):
    """The convention of a numeric quality. 0 is bad in OPC DA and good in OPC UA."""

    OPC_DA = "opc-da"
    OPC_UA = "opc-ua"
    BOOLEAN = "boolean"


def has_bad_word(quality: Any) -> bool:
    """Return whether `quality` is text that reports a failure."""
    return isinstance(quality, str) and quality.strip().lower().startswith(_BAD_WORDS)


class QualityReader:
    """Evaluates qualities under the convention `codes`. Without one, an ambiguous number counts as bad."""

    def __init__(self, codes: QualityCodes | None) -> None:
        self.codes = codes
        self.question = ""  # Set once an ambiguous number has been seen.

    def is_good(self, quality: Any, codes: QualityCodes | None = None) -> bool:
        """Evaluate `quality`, which is good if absent. `codes` is a convention that the message itself implies."""
        if quality is None or isinstance(quality, bool):
            return quality is not False
        if isinstance(quality, dict):  # The JSON encoding of an OPC UA StatusCode omits a code of 0.
            fields = {key.lower(): value for key, value in quality.items()}
            code = next((fields[key] for key in ("code", "value", "symbol", "name") if key in fields), None)
            return not fields if code is None else self.is_good(code, QualityCodes.OPC_UA)
        text = str(quality).strip().lower()
        if match := _STATUS_CODE_SUFFIX.search(text):
            return self._is_good_code(int(match[1], 16), QualityCodes.OPC_UA)
        try:
            code = int(text, 16) if text.startswith("0x") else int(float(text))
        except ValueError, OverflowError:
            return not isinstance(quality, Number) and text.startswith(_GOOD_WORDS)
        return self._is_good_code(code, codes or self.codes)

    def _is_good_code(self, code: int, codes: QualityCodes | None) -> bool:
        match codes:
            case QualityCodes.OPC_DA:  # The high byte of the 16 bits is vendor-specific.
                return 0 <= code <= 0xFFFF and code & 0xC0 == 0xC0
            case QualityCodes.OPC_UA:
                return code >> _SEVERITY_SHIFT == 0
            case QualityCodes.BOOLEAN:
                return code == 1
        if 192 <= code <= 255:
            return True
        if code >> _SEVERITY_SHIFT == 0:
            self.question = (
                f"The quality code {code} is good in one convention and bad in another, so its values are missing. "
                "Choose the source's quality codes (--quality-codes opc-da, opc-ua or boolean)."
            )
        return False
