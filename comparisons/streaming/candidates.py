"""Learn how guessable the questions of a quiz are, then score new candidates one at a time.

Run with `python -m comparisons.streaming.candidates`.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pymc_mbml as mb
from models.skills.book import GUESS_PRIOR, P_NO_MISTAKE, P_SKILL, simulate_skills
from models.skills.scoring import set_candidates


def quiz_model(needed: pd.DataFrame) -> pm.Model:
    """A row for each answer given, since `pm.Data` holds no NaN. `set_candidates` fills them."""
    coords = {"person": ["nobody"], "question": needed.index, "topic": needed.columns}
    with pm.Model(coords=coords) as model:
        person, question, mark = (
            pm.Data(name, np.zeros(0, int), dims="answer")
            for name in ("person_index", "question_index", "mark")
        )
        guess = pm.Beta("guess", *GUESS_PRIOR, dims="question")
        skill = pm.Bernoulli("skill", P_SKILL, dims=("person", "topic"))
        has_skills = pt.all(skill[person] >= pt.as_tensor(needed.to_numpy())[question], axis=-1)
        p_correct = pt.switch(has_skills, P_NO_MISTAKE, guess[question])
        pm.Bernoulli("correct", p_correct, observed=mark, dims="answer")
    return model


class Scorer:
    """Scores candidates against what the earlier ones showed of the questions."""

    def __init__(self, earlier: pd.DataFrame, needed: pd.DataFrame) -> None:
        self.model = quiz_model(needed)
        self.plan = mb.plan(self.model)
        set_candidates(self.model, earlier)
        self.questions = self.plan.infer(method="ep")

    def score(self, responses: pd.DataFrame, method: str = "auto") -> np.ndarray:
        """The probability that each person has each skill."""
        set_candidates(self.model, responses)
        return self.plan.infer(prior=self.questions, carry=["guess"], method=method)["skill"].mean()


def main(earlier: int = 500, later: int = 50) -> None:
    simulation = simulate_skills(earlier + later, unanswered=0.2)
    responses, needed = simulation.data["responses"], simulation.data["needed"]
    scorer = Scorer(responses[:earlier], needed)
    scores = np.vstack([scorer.score(responses[k : k + 1]) for k in range(earlier, len(responses))])
    table = pd.DataFrame(scores, responses.index[earlier:], needed.columns)
    print(table.head().round(2))

    set_candidates(scorer.model, responses)
    together = scorer.plan.infer(method="ep")["skill"].mean()[earlier:]
    right = (scores > 0.5) == np.asarray(simulation.truth["skill"])[earlier:]
    print(f"Skills judged rightly: {right.mean():.0%}")
    print(f"Largest gap from inferring everyone at once: {abs(scores - together).max():.3f}")


if __name__ == "__main__":
    main()
