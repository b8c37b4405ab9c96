# What to do next.

advice:
  worse: Find the edit that made it worse, and undo or mend it. Then run the test again.
  maybe-worse: Find out whether it really got worse, with `evallib gate ITERATION --confirm`.
  suspects: >-
    Find out whether it really lost a check: add `--resume --until-sure` to your `evallib run`
    command, which reruns only what is in doubt.
  must-pass: "Mend the skill: {which} must always pass, and it failed. {passage}"
  must-unknown: >-
    Nothing says whether {which} passed every time. See why beside its verdict, then give your own with
    `evallib review`, or use `evallib grade` with a stronger --judge-model.
  unknowns: >-
    Get a verdict on the checks that have none. See why beside each, then mend the check, give your
    own with `evallib review`, or use `evallib grade` with a stronger --judge-model.
  drafts: >-
    Read and correct the drafted queries and cases. Then accept them: add `--resume --accept` to your
    `evallib run` command.
  on-nothing: Give each case a check on what must be there, beside those on what must not.
  no-skill-arm: Add `--resume --arm without_skill` to your `evallib run` command.
  worse-than-old: Find the edit that made it worse than the old version, and undo or mend it.
  missing: Restore the tests that the baseline has, or take a new baseline. `evallib gate` lists them.
  low-scores: Read what people said of its outputs. For a single skill, `evallib propose` turns that into edits.
  overruled: Review this run too, with `evallib review`, or sharpen the checks that the judge passed wrongly.
  wide: Narrow it down by adding `--resume --trials 5` to your `evallib run` command, or add queries and cases.
  lost: "{loss} Find the instruction that misleads. {passage}"
  maybe-lost: >-
    {loss} So few trials can differ like that by luck: add `--resume --until-sure` to your
    `evallib run` command before you change anything. {passage}
  full-run: Run the whole test, without --quick, --tag or --only.
  partial: "Test the rest of the skill. This run had no {lacking:; }. `evallib grow` drafts some."
  forbidden: Say at the top of SKILL.md that the forbidden action is not allowed, and why. {passage}
  resume: Finish the run with --resume. {gaps:gaps}
  get-shell: Get a shell, and then run again. {gaps:gaps}
  resume-elsewhere: Run again what is missing, with the tool that made these results. {gaps:gaps}
  unsure-elsewhere: >-
    More runs or more cases would settle it. Make them with the tool that made these results, or
    with `evallib run --until-sure`.
  no-skill-arm-elsewhere: Run the cases again with the skill and without it, with the tool that made these results.
  wide-elsewhere: Narrow it down with more runs of each case, or with more cases.
  maybe-lost-elsewhere: >-
    {loss} So few trials can differ like that by luck: run that case more often before you change
    anything. {passage}
  crowded-out: "{unseen} Shorten the descriptions or install fewer skills."
  name-only: "{unseen} Measure the description on another backend."
  check-on-host: >-
    Check {count:# query} on a real host, where the local model went wrong. Most of its mistakes
    are not Claude's, so change nothing for them yet.
  never-fired: >-
    Nothing ever fired, so the measurement may be broken. If the model loads other skills, it is
    the description that needs work.
  published: Do not quote the published summary as it stands. {fault}
  no-shell: >-
    The shell was off, as there was no sandbox. If the skill runs scripts, run again: the plan's
    Shell line gives the cause and the cure.
  false-passes: >-
    The judge passed {count:# verdict} that people failed. Sharpen those assertions, or use a
    stronger --judge-model.
  contaminated: >-
    In {count:# trial} the agent read what it should not, so their results are unknown. Remove the copy
    of the skill or the answers from the input files.
  missed: The skill missed {count:# query} ({cause}), such as “{query:clip 60}”. {cure}
  fired-wrongly: >-
    The skill loaded wrongly for {count:# query} ({cause}), such as “{query:clip 60}”. {cure}
  strengthen: "Strengthen the description: {missed}."
  not-done: >-
    The behaviour check “{check:clip 70}” fails in {case}. The documents ask for it, but the agent
    did not do it. {passage}
  not-written: The behaviour check “{check:clip 70}” fails in {case}. Write the rule into the skill. {passage}
  drift: Make the documents and cases agree. {note:clip 300}
  survivors: Sharpen the {count:# behaviour check} that passed with the rule removed.
  no-gain: >-
    The skill does not beat {baseline:baseline}. Add what the model does not do unaided, or try harder
    cases.
  not-loaded: "{share:.0%} of the skill's value is lost because it is not loaded. Tune the description."
  harm: >-
    The skill does harm on {count:# check}, such as “{assertion:check}” in {case}. Find the
    instruction that misleads. {passage}
  stopped: >-
    With the skill, the agent did not finish {count:# trial} ({how}), and they were graded as they
    stood. Read them for a loop or a runaway reply. If the task needs more room, raise the case's
    `max_turns` or `timeout_seconds`.
  departure: "{departure} ({count:# trial}). Make the step concrete, and say why it matters. {passage}"
  unobserved: "{departure} ({count:# trial})."
  no-help: >-
    The skill does not help with {count:# check}, such as “{assertion:check}” in {case}.
    Teach it, or mend the check. {passage}
  flaky: >-
    Results vary on {count:# check}, such as “{assertion:check}” in {case}. Make the
    instruction unambiguous. {passage}
  harms: >-
    Reword {passage}, which seems to do harm. With the skill, its checks passed
    {row.with_skill_passed} of {row.with_skill_verdicts} times, and {other} {row.baseline_passed} of
    {row.baseline_verdicts}.
  ignored: >-
    Make {passage} plainer, or move it up, as it seems to be ignored. With the skill, its checks
    passed {row.with_skill_passed} of {row.with_skill_verdicts} times.
  known: >-
    Try the skill without what the model does unaided: {passages:; }. Delete it and run again, or
    use `evallib tune --body`.
  untested: "Draft cases, with `evallib grow`, for what no check tests: {passages:; }."
  execution: >-
    Only {rate:.0%} of trials were well executed, and the target is {target:.0%}. Give concrete
    steps and define the output's format.
  ungraded: >-
    {count:# verdict} could not be given. See why beside each; a stronger --judge-model may settle
    them.
  unchecked: >-
    {count:# trial} had no verdict. Read their outputs, write assertions, then run `evallib grade`.
  unsure: Find out whether the skill as a whole helps. {settling}
  new-cases: >-
    The gain is shown on these cases only. To learn whether it holds on others, add cases:
    `evallib grow` drafts them.
  idle: >-
    {count} of {of} checks pass with or without the skill, and tell nothing. Check what only the skill should
    achieve.
  doubted: The judge doubts {count:# check}. It finds “{assertion:check}” {doubt}.
  outliers: Read the {count:# trial} that took far more time or tokens than the others.
  no-negatives: "Add queries that should not trigger: without them, nothing shows whether it loads too often."
  borderline: Decide the {count:# borderline query}, now that you see their rates.
  small-context: >-
    Beside these rivals, a model with a 200k context would not see this description. Shorten the
    descriptions if your users have one.
  provisional: "Score the outputs with `evallib review`: the score is provisional."
  proxy: >-
    Before you ship, confirm on a real host: use --backend claude-code, or name a --model with
    --backend codex or opencode.

passage:
  named: "{place} (“{words:clip 60}”)"
  more: and {count:,} more
  look-at: The passage to look at is {passage}.
