"""Fetches, crawls and judge calls, from their submission to a worker's last turn. Private.

In the order of a job's life:

    requests    what may be asked for
    submission  stores the job
    line        gives a worker its turn at the next one
    runners     does that turn's work, with `web` or `judge`, which claim through a `spender`
    turn        is that spender, and says when to make way; `shutdown` is one reason to
    progress    writes claims and results to the job's row, and ends it
"""
