# What people made of the outputs.

people:
  sample: On the outputs drawn at random, judge and people agree on **{judge_on_sample}**.
  all: On all that was reviewed, hardest first, they agree on {judge_on_all}.
  between: People agree with each other on **{between_people}**.
  unit: >-
    The sample counts cases, since verdicts on one case err together. Kappa is 1 for perfect
    agreement, and 0 for no more than chance.
  false-passes: "**The judge passed {false_passes:# verdict} that people failed.**"
