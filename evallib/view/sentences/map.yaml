# The map of a skill: first the key to its marks, and then what stands beside a passage.
margin:
  harms: Its checks go worse with the skill. Reword it.
  ignored: Its checks mostly fail even with the skill.
  known: Its checks pass without the skill too.
  helps: Its checks go better with the skill. Keep it.
  unsure: The results so far do not tell if it helps.
  tested: A check tests that the agent follows it.
  untested: No check tests that the agent follows it.
  by-model: † A model, and not the author, chose which checks test this passage.
  background: Grey text with no mark tells the agent nothing to do.
  caution: A mark tells how a passage's checks came out, and does not prove that it was the cause.
  lines: Lines {first} to {last}
  checks: "{count:# check}"
  against-none: >-
    passed {row.with_skill_passed} of {row.with_skill_verdicts} with the skill,
    {row.baseline_passed} of {row.baseline_verdicts} without
  against-other: >-
    passed {row.with_skill_passed} of {row.with_skill_verdicts} with the skill,
    {row.baseline_passed} of {row.baseline_verdicts} {other}
  one-arm: passed {row.with_skill_passed} of {row.with_skill_verdicts} with the skill, and not compared
  no-results: no trial has a result for it
  only-held-out: only held-out cases test it
  stays: It stays all the same, as it may guard against something that no case tempts the agent to do.
  this-by-model: A model tied it to this passage.
  in-rubric: the rubric
  from-check: It is a check in {where}.
  from-compliance: It is a check in {where}.
  from-step: It is a step in {where}.
  from-forbidden: It is a forbidden action in {where}.
  from-behaviour: It is a behaviour check in {where}, judged from the skill's text and not counted here.
  more-passages: The full report also has {count:# more passage} with a check.
  more-checks: It has {count:# more check}.
  held-out: It has {count:# check} in held-out cases, whose words and results are never shown here.
  failed: Failed {arm}
  unknown: No verdict {arm}
  passed: Passed {arm}
  trial: "{title:clip 32}, trial {run}"

coverage:
  nothing: No passage of the skill tells the agent to do something, so there is nothing to cover.
  tested: >-
    This run's checks cover {of.tested:,} of the skill's {of.passages:# instruction} ({of.share:.0%})
  untied: >-
    This run's checks cover at least {of.tested:,} of the skill's {of.passages:# instruction}
    ({of.share:.0%}, with {of.untied_checks:# check} not yet tied to a passage)
  alone: "{tested}."
  unneeded: >-
    {tested}, and the skill spends about {of.unneeded_tokens:# token} on
    {of.unneeded_passages:# passage} that the model does not seem to need.
