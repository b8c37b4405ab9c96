# The gate.

gate:
  decision: "The decision: {decision}"
  tagged: Only the rows tagged {tags:quoted} were compared.
  old-held-out: >-
    The baseline has only totals for its held-out cases. Measure it again, and each of their checks
    will be watched.
  body-untested: The skill's instructions or files changed, and this run has no case that tests them.
  description-untested: The description changed, and this run has no query that tests it.
  no-baseline: >-
    {name} has no earlier run to be compared with, so nothing was tested. Give one with --baseline,
    or set a target with --require. A run is no baseline for itself.
  only-targets: There is no earlier run to compare with, so only the targets were tested.
  no-skill: No skill was selected, so nothing was compared.
  no-old-version: >-
    The old version's files are not at hand, so nothing could be rerun. Give the baseline's iteration
    folder, or measure the baseline on a commit that this clone has.
  withheld: That turns on results which are unknown.
  lacked: Some trials lacked {need.label}. {need.cure}
  lost-confirmed: It has lost {count:# check}.
  lost-open: "It may have lost {count:# check}: settle that with --confirm."
  lost-by-person: By people's verdicts it may have lost {count:# check}. Add trials and review those, or take a new baseline.
  lost-unknown: It may have lost {count:# check}, but that turns on results which are unknown.
  no-run: >-
    {name} is in the baseline, and was not measured now. Run it, or remove it from the baseline.
  refused: "{name} could not be run. {why}"
  update-report: The report does not know of this yet. `evallib analyze` updates it.
  not-in-report: The run's own report was made without this comparison.
  no-suite: >-
    {name} is in the baseline, and now has no queries or cases. Restore its suite, or remove it
    from the baseline.
  unconfirmed: Confirming did not finish, because {cause}. Try --confirm again.
  untested: "Not tested, for want of queries: {names:clip 600}."
  other-server: The two runs were served from different addresses.
  edited: The notebooks were edited. The gate goes by the whole records, and not by their figures.
  incomplete: This run is unfinished.
  baseline-incomplete: The earlier run is unfinished. Finish it, or choose another.
  other-skill: The earlier run is of {old.skill}, not {new.skill}.
  other-model: >-
    It was measured on {new.model} ({new.backend}), and the earlier run on {old.model} ({old.backend}).
    Measure the earlier version again.
  other-judge: It was judged by {new.judge_model}, and the earlier run by {old.judge_model}. Grade one again.
  missing: This run lacks {count:# item} of the baseline. Restore them, or take a new baseline.
  nothing-shared: The two runs share no result.
  scores: It went from {before:.1f} to {after:.1f} points over {count:# {what}}.
  confirmed: That is on fresh repeats of what moved.
  p: Luck alone would give such a drop {p:chance} of the time.
  recall: Recall, the share of its own requests that loaded it, went from {before:.0f}% to {after:.0f}%.
  noise: "That may be luck: settle it with --confirm."
  checks: "{passed} of {of} checks pass."
  held-out: >-
    {now.checks_passed} of {now.checks} checks pass, and {was.checks_passed} did.
    Without a verdict: {now.checks_ungraded}.
  documents-fails: "{check.id} “{check.text:clip 100}” fails. {evidence}"
  documents-ungraded: "{check.id} “{check.text:clip 100}” has no verdict. {evidence}"
  live-fails: "{check.id} “{check.text:clip 100}” fails live. {evidence}"
  live-ungraded: "{check.id} “{check.text:clip 100}” has no verdict live. {evidence}"
  drift: "Behaviour drift: {note}"
moved:
  worse: "Worse: {parts:; }"
  better: "Better: {parts:; }"
  changed: "Changed: {parts:; }"
  trigger: “{name:clip 100}” (should trigger), right {before:.0%} to {after:.0%}
  skip: “{name:clip 100}” (should not), right {before:.0%} to {after:.0%}
  case: "{name}, {before:.0%} to {after:.0%}"
  rival: it goes to {rival}
  check: “{text:check}” from {had_passed} of {had} to {passed} of {of}
missing:
  skill: the skill {name}
  query: query “{query:clip 80}”
  assertion: "{which}"
  compliance: compliance of {name}
  rule: the rubric's rule “{text:clip 80}”
  check: check {id} of {name}
  held-out: "{count:# held-out case}"
target:
  unmeasured: At least {least:g} is required, and it was not measured on these rows.
  value: It is {value:.4g}, and at least {least:g} is required.
  ends: Some results are unknown, so it could be {rate.least:.4g} to {rate.most:.4g}.
  skills: "{count} of {of:# skill} are under {least:g}."
  skill: "{name}: {value:.2f}"
