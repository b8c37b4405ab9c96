# The map of a skill.

# The map of a skill: first the key to its marks, and then what stands beside a passage.
margin:
  harms: The agent does worse on its checks with the skill, by more than luck explains. Reword it.
  ignored: The agent mostly fails its checks even with the skill. Make it plainer, or move it up.
  known: The agent passes its checks with no skill too, so the passage may not be needed.
  helps: The agent does better on its checks with the skill, by more than luck explains. Keep it.
  unsure: >-
    The results so far do not tell whether it helps. That takes more trials, of a check that is also
    tried with no skill.
  tested: At least one check tests whether the agent does what it says.
  untested: No check is tied to it, so your tests may not notice if the agent stops following it.
  by-model: † A model tied a check to this passage. To settle it yourself, give the check a `rule`.
  background: A passage in grey with no mark tells the agent nothing to do, and needs no check.
  caution: >-
    A standing describes how a passage's checks came out. It does not prove that this passage was
    the cause, which only a run without the passage can show.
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
  trial: "{title:clip 32}, try {run}"

coverage:
  nothing: No passage of the skill tells the agent to do something, so there is nothing to cover.
  tested: >-
    This run's checks cover {of.tested:,} of the skill's {of.passages:# instruction} ({of.share:.0%})
  untied: >-
    This run's checks cover at least {of.tested:,} of the skill's {of.passages:# instruction}
    ({of.share:.0%}, with {of.untied_checks:# check} not yet tied to a passage)
  alone: "{tested}."
  all-needed: "{tested}, and so far no passage seems to waste tokens."
  unneeded: >-
    {tested}, and the skill spends about {of.unneeded_tokens:# token} on
    {of.unneeded_passages:# passage} that the model does not seem to need.
