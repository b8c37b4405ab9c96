# What changed between rounds.

change:
  description: The description
  body: SKILL.md
  delete: "{place} lost “{old:clip 140}”"
  insert: "{place} gained “{new:clip 140}”"
  replace: "{place} has “{new:clip 140}” in place of “{old:clip 140}”"
  passage-removed: “{old:clip 200}” was removed from {place}
  passage-changed: "{place} has “{new:clip 140}” in place of “{old:clip 140}”"
  file-added: "{name} was added"
  file-removed: "{name} was removed"
  file-changed: "{name} changed"
  rivals-added: "{name} joined the list of skills"
  rivals-removed: "{name} left the list of skills"
  rivals-changed: "{name} changed in the list of skills"
  crowded: "{name} is listed by name alone, as the list of skills filled up"
  world: The rest of its plugin, or a skill or file that it names, changed
  suite: The tests changed
  model: The model is {after.model} ({after.backend}), not {before.model} ({before.backend})
suspect:
  none: Nothing that bears on it was edited, so suspect the model, the judge or chance.
  only: "{change}."
  likeliest: "{change} (the likeliest of {count} edits)."
  tied: "{change}, and the check “{check:check}” tests that passage."
  several: "One of {count} edits, such as: {changes:; }."
untested:
  heading: Edits that no check is known to test
  removed: >-
    {change}, and no check was tied to it, so this result cannot show what that breaks. If it
    mattered, put it back and have a case drafted for it with `evallib grow`.
  changed: >-
    {change}, and no check is tied to it, so this result cannot show what that breaks. Have a case
    drafted for it with `evallib grow`.
  unmapped: >-
    {change}. Whether a check tests it is not known, as a run that was compared has no map of the
    skill. Measure the earlier version again, and `evallib grow` will draft cases for what is untested.
  more: The same goes for {count:# more passage}.
lost:
  check: “{tally.text:check}” in {tally.name}
  held-out: a check of a hidden case
  counts: passed {was.passed} of {was.trials} times before, and {now.passed} of {now.trials} now
  new: must pass, and passed {now.passed} of {now.trials} times
  reruns: In {of} fresh trials of each, those counts were {first} and {second}.
  confirmed: "A check was lost: {which} {counts}. {reruns}"
  open: "A check may be lost: {which} {counts}."
  by-person: "A check may be lost: {which} {counts}, by people's verdicts."
  unknown: "A check may be lost: {which} {counts}, and some of its results are unknown."
  arms: With the skill, {which} passed {now.passed} of {now.trials} times, and {arm} {was.passed} of {was.trials}. {reruns}
since:
  worse: It is worse than the earlier run, {before.name}.
  maybe-worse: It may be worse than the earlier run, {before.name}.
  better: It is better than the earlier run, {before.name}.
  maybe-better: It may be better than the earlier run, {before.name}.
  same: It is neither better nor worse than the earlier run, {before.name}, as far as this test shows.
  incomplete: It lacks some tests of the earlier run, {before.name}, so the two cannot be fully compared.
  not-comparable: It cannot be compared with the earlier run, {before.name}.
progress:
  trigger: The score for loading at the right times
  recall: The share of its own requests that load it
  keeping out: The share of other requests that it stays out of
  compliance: The score for following it
  quality: Over the cases that both runs had, the checks passed on the average case
  worse: "{subject} fell from {before:.0f}% to {after:.0f}%, which is more than luck could explain."
  better: "{subject} rose from {before:.0f}% to {after:.0f}%, which is more than luck could explain."
  luck: "{subject} went from {before:.0f}% to {after:.0f}%, which could be luck."
  steady: "{subject} stayed much the same: {before:.0f}% before, and {after:.0f}% now."
  withheld: "{subject} went from {before:.0f}% to {after:.0f}%, but some results are unknown."
  not-comparable: The two runs cannot be compared fairly, so a difference may not come from the skill.
  query-trigger: Loading for “{query:clip 200}”
  query-skip: Keeping out of “{query:clip 200}”
  check: "{text:check}"
  cause: "The likely cause of the fall: {cause}"
  gate-regression: It failed `evallib gate` against {name}.
history:
  first: The first round.
  answer: "{answer} ({rates[0]:.0%} of checks against {rates[1]:.0%})"
  score: "{score.value:points.1f} of 100 (could be {score.low:points.0f} to {score.high:points.0f})"
  part: "{score.value:.0%} (could be {score.low:.0%} to {score.high:.0%})"
  marked: "{name} ({marks:, })"
  unchanged: Nothing.
  change: "{change}."
  more: And {count} more.
  two-changes: The description and the instructions both changed in the last round, so a difference could come from either.
  maybe-overfitting: >-
    It did better on the cases that you can see, and worse on the hidden ones. That could be chance,
    or the edits may fit only the cases that you can see.
  overfitting: It did better on the cases that you can see and worse on the hidden ones, by more than luck could explain.
  outdated: >-
    Undo or mend the last edit, since {name} has been found worse after its report was made.
    `evallib analyze` brings that report up to date.
score:
  trigger: Loading at the right times
  compliance: Being followed
  quality: Doing good work
  overall: Overall
held:
  count: It was also tested on **{count:# hidden case}**, kept out of sight so that nobody can fit the skill to them.
  quality: Of their checks {rate.value:.0%} passed with the skill (on new cases that could be {rate.low:.0%} to {rate.high:.0%}), and of the others' {others:.0%}.
  checks: "{passed} of their {of} behaviour checks pass."
  uses: They have been used {count:# time}. To look at a case, use `evallib burn`.
  worn: >-
    The hidden cases have decided {count:# tuning}, and each was another chance for luck. Replace
    them: move them into the open with `evallib burn`, and write or `evallib grow` new ones.
  burned: "{case} was moved into the open on {when}."
  lacking: Write {count:# new case} to fill the set.
ready:
  grade: The grade is A or S
  withheld: Nothing withholds the advice to ship
  review: People's scores are in
  gate: The gate passes
  overfitting: No sign of overfitting
  twice: Two rounds in a row pass
