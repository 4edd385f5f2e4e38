#!/usr/bin/env python
from spendcap.standalone.cli import main

if __name__ == "__main__":
    main("project.settings")
