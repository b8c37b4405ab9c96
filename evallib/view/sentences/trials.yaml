# The cases, what trials lacked, and what further arms show.

cases:
  lead: A case is a test task, and a trial is one attempt at it. The worst come first, and each opens on a click.
  worst-trial: The outputs in sight are from the trial that went worst with the skill.
  held-out: "Held out, and so counted but never shown: {count:# case}."
  not-measured: "{count:# trial} could not be measured"
  not-graded: "{count:# trial} could not be fully graded"
  error: "{effects:; }. The cause: {error:clip 600}"
evidence:
  absent: “{value:clip 80}” was not found
  no-match: nothing has the form that this check looks for
luck:
  cases: The agent did better with the skill than {other} on {better} of {of:# case}, and worse on {worse}.
  ranges: >-
    But it does the same task differently each time. Allowing for that, the difference could be {here.low:points+z.0f} to
    {here.high:points+z.0f} percentage points on these cases, and {new.low:points+z.0f} to {new.high:points+z.0f} on new ones.
  better: So luck is not likely to explain the gain on these cases.
  worse: So luck is not likely to explain the loss on these cases.
  same: So any real difference is small.
  unsure: So it could be luck.
  withheld: Some results are unknown, and the answer turns on them.
  finished: These figures rest on the {count} of {of:# case} that were graded on both sides.
  left-out: They leave out {count:# check} that only an agent with the skill could pass.
cost:
  means: This is what the average trial took.
  outliers: These trials took at least three times the usual time or tokens, so their steps are worth reading.
preference:
  wins: Of {of:# pair} of outputs, the judge preferred the one made with the skill in **{ours}**, and the one made {other} in **{theirs}**.
  tie: neither
pattern:
  only without it: "{count:# check} passed only when the skill was absent or older, which points to harm."
  fails: "{count:# check} always failed."
  fails in both: "{count:# check} failed on both sides. The skill does not help there, or the check is broken."
  flaky: "{count:# check} passed in some trials and failed in others."
  ungraded: "{count:# check} had no verdict on one side or both."
  only with the skill: "{count:# check} passed only with the skill, which shows its value."
  passes in both: "{count:# check} passed on both sides, which tells nothing about the skill."
  passes: "{count:# check} always passed."
  counts: A check is counted once for each case. The figures below are the trials that passed it, of those with a verdict.
lapses:
  trials: >-
    In **{count} of {of:# trial}** with the skill, the agent departed from its steps, or a model that read
    the trial answered no to two or more of five questions on how it was followed. Each row leads to its trial.
  skipped: The step that was skipped most is “{step}”, in {count:# trial}.
behaviours:
  lead: >-
    A behaviour case is a conversation that goes as it should. A model reads the skill, and says of
    each of the case's checks whether the skill asks for it.
  passed: "**{count} of {of:# case}** passed."
  unknown: There is no result for {count:# case}.
  contradiction: "In {case}, the files contradict each other: {note}"
  behaviour drift: "{case} fails, as its conversation no longer does what the skill says: {note}"
  format drift: "In {case}, only the format differs, which fails nothing: {note}"
  survivors: >-
    The passage behind each check was removed, and **{count} of {of:# check}** still passed. One that
    does guards nothing, unless the rule is stated twice.
lack:
  hindered: >-
    {trials:# trial} lacked {need.label}. Of those, {hindered} failed a check, which may be for
    that reason alone. {cure:options}
  harmless: "{trials:# trial} lacked {need.label}, though no check failed there. {cure:options}"
  probes: "The requests were asked without {need.label}, and the misses may be for that reason alone. {cure:options}"
  replies: >-
    In {title}, the agent called {name} in ways that no reply matched. Fill in what it should answer,
    and add these entries to its `replies`, under `{field}`. A reply with no `when` answers every call.
shell:
  "off": "**The shell was off**, as the machine had no sandbox. No script could run."
  unsafe: Commands ran **with no sandbox**, so a trial could read the suite and the skill.
  sandbox: ""  # it is as it should be
loading:
  loaded: When the agent had to choose the skill by itself, it did so {loaded.value:.0%} of the time on the average case.
  no-value: It adds nothing even when it is loaded, so **fix the body**.
  lost: >-
    Of the {value.value:points.0f} points that it adds, **{share_lost:.0%} are lost** by not loading
    it (the loss could be {lost.low:points+.0f} to {lost.high:points+.0f} points). Even when it is
    loaded, {failing:.0%} of the checks fail on the average case.
  fix: So **fix the {fix}** first.
  no-fix: Neither needs fixing.
placement:
  question: Skill, or CLAUDE.md?
  skill: Keep it a skill
  always_on: Put it in CLAUDE.md
  unsure: Not sure yet
  rates: On the average case, {skill:.0%} of the checks passed as a skill, and {memory:.0%} with its body in CLAUDE.md.
  ranges: >-
    Allowing for luck, the skill differs from CLAUDE.md by {here.low:points+z.0f} to
    {here.high:points+z.0f} points on these cases, and by perhaps {new.low:points+z.0f} to {new.high:points+z.0f} on new ones.
  why-same: The work is as good either way, so the choice goes by what other requests pay.
  why-unsure: More trials, with `--resume --trials`, or more cases would narrow that.
  task-tokens: A task took {skill:,.0f} tokens with the skill, and {memory:,.0f} with CLAUDE.md.
  unrelated-tokens: >-
    Every unrelated request pays about {skill:# token} for the skill's description, and would pay
    about {memory:# token} for its whole body in CLAUDE.md.
  listed: The agent had to choose the skill by itself, so the times that it did not are counted.
  handed: >-
    The agent was told to use the skill. To count the times that it would not choose it, add
    `--resume --arm skill_listed`.
