# What people made of the outputs.

people:
  sample: >-
    On outputs drawn at random, people gave the judge's answer to
    **{judge_on_sample.rate.value:.0%}** of the questions (in {judge_on_sample.rate.n:# case}).
  all: >-
    On all the reviewed outputs, which start with the hardest, people gave the judge's answer
    to {judge_on_all.rate.value:.0%} of the questions.
  between: >-
    Where two people answered one question, they agreed **{between_people.rate.value:.0%}** of the
    time.
  false-passes: "**The judge passed {false_passes:# check} that people failed.**"
