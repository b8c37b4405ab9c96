# What changed between rounds.

change:
  description: The description
  body: SKILL.md
  delete: "{place} lost “{old:clip 140}”"
  insert: "{place} gained “{new:clip 140}”"
  replace: "{place} has “{new:clip 140}” for “{old:clip 140}”"
  passage-removed: “{old:clip 200}” was removed from {place}
  passage-changed: "{place} has “{new:clip 140}” for “{old:clip 140}”"
  file-added: "{name} was added"
  file-removed: "{name} was removed"
  file-changed: "{name} changed"
  rivals-added: "{name} joined the listing"
  rivals-removed: "{name} left the listing"
  rivals-changed: "{name} changed in the listing"
  crowded: "{name} is listed by name alone, as the listing filled up"
  world: The rest of its plugin, or a skill or file that it names, changed
  suite: The suite changed
  model: The model is {after.model} ({after.backend}), not {before.model} ({before.backend})
suspect:
  none: Nothing that bears on it was edited, so suspect the model, the judge or chance.
  only: "{change}."
  likeliest: "{change} (the likeliest of {count} edits)."
  tied: "{change}, and the check “{check:check}” tests that passage."
  several: "One of {count} edits, none of which is known to be tied to what fell, such as: {changes:; }."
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
    skill. Measure the baseline again, and `evallib grow` will draft cases for what is untested.
  more: The same goes for {count:# more passage}.
lost:
  check: “{tally.text:check}” in {tally.name}
  held-out: a check of a held-out case
  counts: passed {was.passed} of {was.trials} times before, and {now.passed} of {now.trials} now
  new: must pass, and passed {now.passed} of {now.trials} times
  reruns: In {of} fresh trials of each, those counts were {first} and {second}.
  confirmed: "Lost: {which} {counts}. {reruns}"
  open: "Maybe lost: {which} {counts}."
  by-person: "Maybe lost: {which} {counts}, by people's verdicts."
  unknown: "Maybe lost: {which} {counts}, and some of its results are unknown."
  arms: With the skill, {which} passed {now.passed} of {now.trials} times, and {arm} {was.passed} of {was.trials}. {reruns}
since:
  worse: It is worse than the earlier run, {before.name} of {before.created:.10}.
  maybe-worse: It may be worse than the earlier run, {before.name} of {before.created:.10}.
  better: It is better than the baseline.
  maybe-better: It may be better than the baseline.
  same: It is neither better nor worse than the baseline, as far as this test shows.
  incomplete: It lacks some of the baseline's tests, so it cannot be fully compared.
  not-comparable: It cannot be compared with the baseline.
progress:
  withheld: "{subject} went from {before:.0f} to {after:.0f} points, but some results are unknown."
  trigger: The score for loading at the right times
  recall: The share of its own requests that load it
  keeping out: The share of other requests that it stays out of
  compliance: The score for being followed
  quality: The share of checks passed
  worse: "{subject} fell from {before:.0f} to {after:.0f} points. That is more than luck could explain."
  better: "{subject} rose from {before:.0f} to {after:.0f} points. That is more than luck could explain."
  luck: "{subject} went from {before:.0f} to {after:.0f} points, which could be luck."
  steady: "{subject} is much the same, at {before:.0f} points before and {after:.0f} now."
  not-comparable: The two runs cannot be compared fairly, so a difference may not come from the skill.
  query-trigger: Loading for “{query:clip 200}”
  query-skip: Keeping out of “{query:clip 200}”
  check: "{text:check}"
  cause: "The likely cause of the fall: {cause}"
  gate-regression: It is worse than {name}. `evallib gate` lists what broke since then.
  gate-inconclusive: It may be worse than {name}. `evallib gate` lists what moved since then.
history:
  first: The first round.
  score: "{score.value:points.0f} (could be {score.low:points.0f} to {score.high:points.0f})"
  marked: "{name} ({marks:, })"
  unchanged: Nothing.
  change: "{change}."
  more: And {count} more.
  two-changes: The description and the body both changed. Change one thing a round, to know what worked.
  maybe-overfitting: >-
    The open cases went up while the held-out ones went down. That could be chance, or the start of
    overfitting: more trials would tell.
  overfitting: "The open cases went up while the held-out ones went down: that is overfitting."
held:
  count: >-
    The held-out set has **{count:# case}**. They are kept hidden, so that nobody can fit the skill
    to them.
  quality: Their quality is {rate}, and that of the others {others:.0%}.
  checks: "{passed} of their {of} behaviour checks pass."
  uses: The set has been used {count:# time}. To look at a case, use `evallib burn`.
  worn: >-
    The hidden cases have decided {count:# tuning}, and each was another chance for luck. Replace
    them: move them into the open with `evallib burn`, and write or `evallib grow` new ones.
  burned: "{case} was burned on {when}."
  lacking: Write {count:# new case} to fill the set.
ready:
  grade: The grade is A or S
  withheld: Nothing withholds the advice to ship
  review: People's scores are in
  gate: The gate passes
  overfitting: No sign of overfitting
  twice: Two rounds in a row pass
unready:
  grade: It is {grade}.
  withheld: "{reasons:reasons}"
  review: Use `evallib review`.
  gate: Against {name}, it says {verdict}.
  overfitting: The held-out cases went down.
  twice: It takes this round and the one before. A second passing run guards against a lucky first.
next:
  ship: "**Stop: it is ready to ship.** Two rounds in a row met every target."
  targets-met: "**Stop editing:** it is good enough to ship. The checklist shows what would make you surer still."
  resume: "**Finish this run first,** with --resume. Change nothing in the skill until then."
  resume-elsewhere: "**Finish this run first,** with the tool that made it. Change nothing in the skill until then."
  undo: "**Go back a step:** it has got worse. Undo or mend the edit, and run again."
  unsure: "**Find out first whether the skill helps:** run it with --until-sure, or add cases."
  unsure-elsewhere: "**Find out first whether the skill helps:** make more runs of each case, or add cases."
  more-cases: "**Add cases, or change course:** on these cases, any gain is too small to show."
  no-feedback: "**Stop editing:** people reviewed every output and asked for no change."
  flat: "**Stop, or change course:** the last two rounds gained nothing on the best before them."
  carry-on: "**Carry on:** it is not ready yet. Change one thing, and run again."
