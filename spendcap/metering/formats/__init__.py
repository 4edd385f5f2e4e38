"""One module for each API: where its limit, attachments and tools are, and where its usage is."""
