"""What to hold for a judge call. No tokenizer is published, so these are cautious guesses."""

_MAX_INPUT = 64_000  # a larger request is refused, and costs nothing
_INPUT_PER_QUESTION = 50
_OUTPUT_PER_QUESTION = 32


def input_tokens(request_bytes: int, questions: int) -> int:
    # Dense JSON has been seen to cost a little over a token a byte.
    return min(request_bytes + questions * _INPUT_PER_QUESTION, _MAX_INPUT)


def output_tokens(questions: int) -> int:
    return questions * _OUTPUT_PER_QUESTION
