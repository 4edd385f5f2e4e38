"""The stand-alone settings, in a scratch folder. DATABASE_URL and REDIS_URL apply as ever."""

import atexit
import os
import shutil
import tempfile

_scratch = os.environ["SPENDCAP_DATA_DIR"] = tempfile.mkdtemp(prefix="spendcap-tests-")
atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
os.environ["SPENDCAP_REDIS_PREFIX"] = f"{_scratch}:"

from spendcap.standalone.settings import *  # noqa: E402, F403
from spendcap.standalone.settings import DATA_DIR, DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A file, so that other processes can share it.
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
else:
    DATABASES["default"]["TEST"] = {"NAME": f"test_spendcap_{os.getpid()}"}

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
