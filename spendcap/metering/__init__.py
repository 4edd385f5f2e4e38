"""What providers' formats say of cost: a request gives an estimate, and a reply gives usage.

No Django and no I/O. Private.
"""

from typing import Any

Json = dict[str, Any]
