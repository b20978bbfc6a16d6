"""Which skills does a candidate have, given their answers to a quiz?

The models take two labelled tables. `responses` has a row per person and a column per question,
with 1 for right, 0 for wrong and NaN for unanswered. `needed` has a row per question, in the
same order, and a column per topic, with 1 where the question needs that skill.
"""
