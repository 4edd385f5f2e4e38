"""The questions and answers of the judge protocol (TypeSafe's System One)."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Content = str | dict[str, Any] | list[Any]
_Share = Annotated[float, Field(ge=0, le=1)]
_Tokens = Annotated[int, Field(ge=0, le=10**9, strict=True)]


class _Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    instructions: Content | None = None


class NoulQuestion(_Question):
    """Yes or no, answered from 0 to 1."""

    type: Literal["noul"]
    criteria: dict[Literal["true", "false"], Content | None] | None = None


class ChoiceQuestion(_Question):
    """One of several labels, each with a description."""

    type: Literal["choice"]
    criteria: Annotated[dict[str, Content | None], Field(min_length=1)]


class ScoreQuestion(_Question):
    """A place among ordered levels, counted from 0."""

    type: Literal["score"]
    criteria: Annotated[list[Content], Field(min_length=1)]


Question = Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]
QUESTIONS: TypeAdapter[dict[str, Question]] = TypeAdapter(
    Annotated[dict[str, Question], Field(min_length=1)]
)


class Usage(BaseModel):
    input_tokens: _Tokens
    output_tokens: _Tokens = 0


class _NoulAnswer(BaseModel):
    noul: _Share


class _ChoiceAnswer(BaseModel):
    choice: str
    confidence: _Share
    probabilities: dict[str, _Share]


class _ScoreAnswer(BaseModel):
    score: Annotated[float, Field(allow_inf_nan=False)]
    confidence: _Share
    probabilities: dict[str, _Share]


def read_answers(questions: Mapping[str, Question], answers: object) -> dict[str, Any]:
    """One answer for each question, or `ValueError`.

    The result holds only numbers and the questions' own words, so nothing that a server echoes,
    such as its key, can be stored with it.
    """
    if not isinstance(answers, dict):
        raise ValueError("answers must be an object")
    return {
        name: {"type": question.type, **_read_answer(question, answers.get(name))}
        for name, question in questions.items()
    }


def _read_answer(question: Question, answer: object) -> dict[str, Any]:
    if isinstance(question, NoulQuestion):
        return _NoulAnswer.model_validate(answer).model_dump()
    if isinstance(question, ChoiceQuestion):
        choice = _ChoiceAnswer.model_validate(answer)
        if not {choice.choice, *choice.probabilities} <= question.criteria.keys():
            raise ValueError("the answer names a label that was not offered")
        return choice.model_dump()
    score = _ScoreAnswer.model_validate(answer)
    legend = {str(level): words for level, words in enumerate(question.criteria)}
    if not score.probabilities.keys() <= legend.keys():
        raise ValueError("the answer names a level that was not offered")
    return {**score.model_dump(), "legend": legend}
