"""This module reads, checks and conceals the addresses in `tracking.notify`.

The whole of each address is a secret, because services put their tokens into a URL's path. So a
config holds only a placeholder, and the addresses are kept among the sweep's secrets.
"""

import logging
import re
from typing import TYPE_CHECKING, Any

from sweeps.config.secrets import HIDDEN, NOTIFY, Secrets, remember
from sweeps.errors import BadInput

if TYPE_CHECKING:
    from apprise import Apprise

_PLACEHOLDER = f"<secret:{NOTIFY}>"
_BETWEEN_ADDRESSES = re.compile(r"[\s,;]+(?=\w+://)")
"""A comma that no scheme follows belongs to the address, as in a list of a mail's recipients."""
_WAY_OUT = (
    "Write a webhook's https:// URL, or an Apprise URL such as mailto://USER:PASSWORD@HOST or "
    "slack://A/B/C (see docs/tracking.md). For no notices, write null."
)


def conceal_addresses(value: Any) -> tuple[str | None, Secrets]:
    """Check a value of `tracking.notify`, and return its placeholder and its addresses as secrets.

    A value that was concealed before, as in a printed command or a stored `config.yaml`, gives the
    placeholder and no address.

    Raises:
        BadInput: An address cannot be understood. The message does not repeat it.
    """
    entries = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
    if not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise BadInput(f"{NOTIFY} is empty or is not text. {_WAY_OUT}")
    addresses = [each for entry in entries for each in _BETWEEN_ADDRESSES.split(entry.strip())]
    if any(HIDDEN in address or "<secret:" in address for address in addresses):
        return _PLACEHOLDER, {}
    secrets = {f"{NOTIFY}.{index}": each for index, each in enumerate(dict.fromkeys(addresses))}
    remember(secrets)
    for number, address in enumerate(addresses, 1):
        if not (apprise_for(address) or _is_webhook(address)):
            raise BadInput(
                f"{describe(number, len(addresses))} cannot be understood. It is not shown here, "
                f"because it is a secret. {_WAY_OUT}"
            )
    return _PLACEHOLDER if addresses else None, secrets


def addresses_in(secrets: Secrets) -> list[str]:
    """Return the addresses of `tracking.notify` that are among a sweep's secrets."""
    return [address for key, address in secrets.items() if key.startswith(f"{NOTIFY}.")]


def describe(number: int, count: int) -> str:
    """Return the words with which a message begins that is about one of `count` addresses."""
    return f"Address {number} of {NOTIFY}" if count > 1 else f"The address in {NOTIFY}"


def apprise_for(address: str) -> "Apprise | None":
    """Return an Apprise object that sends to this address, or None if Apprise does not know it.

    The object sends in the calling thread. Python would wait for Apprise's own threads at exit.
    """
    import apprise  # This and its plug-ins take a third of a second.

    logging.getLogger("apprise").propagate = False  # Its messages hold parts of the address.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0, interpret_emojis=False)
    service = apprise.Apprise.instantiate(address, asset)
    return None if service is None else apprise.Apprise(service, asset)


def _is_webhook(address: str) -> bool:
    """Return whether the address is a valid http:// or https:// URL."""
    import requests

    try:
        requests.Request("POST", address).prepare()
    except ValueError:
        return False
    return re.fullmatch(r"https?://\S+", address, re.IGNORECASE) is not None
