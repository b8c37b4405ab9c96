# The wording of every finding, by its code. No result depends on a word of it.
# Blanks are Python's, with the further forms that view/wording.py lists. ** marks bold.

as-is: "{text}"
not-measured: Not measured
not-applicable: Not applicable
gaps: "{gaps:gaps}"
carried: "Carried over from {source}, and not measured again: {count:# {what}}."
crowded-out: >-
  The description was not seen: {skills} skills overflow the {room:,} characters that the host's
  listing has for them, so this one was listed by name alone.
name-only: Only the name was tested, since this host shows its model no description.

whole-plugin: The plugin was tested whole. Where the rest of this page says “the skill”, it means all of it.
words: >-
  A check is one thing that a good result must have. A case is a test task, and a trial is one try
  at it. A query is a test request, to see whether the skill loads. A point is one in a hundred.
decision:
  ship: Ship it.
  do_not_ship: Do not ship it yet.
  not_sure: Not sure yet.
  no-fault: It earns grade {grade}, and no fault stands against it.
  grade: Its grade is {grade}, and shipping takes an A.
  grade-so-far: Its grade so far is {grade}. Shipping takes an A, which this test has not ruled out.
  publish: Publish it. After any later edit, run this test again, and it will show what broke.
  read-trials: Read the outputs that failed a check, and change the skill where they went wrong.
because: "{reason:reason}"
reason:
  forbidden_action: The agent did something that you forbade.
  must_pass_failed: With the skill, the agent failed a check that must always pass.
  failed_before: In an earlier run of this very version, the agent did something that it must never do.
  worse_than_old: The agent does worse with it than with the old version.
  old_version_only: It does the same as the old version, and was not compared with having no skill.
  passes_on_nothing: An agent that did nothing would pass every check.
  low_scores: People scored its work under 3 of 5, on average.
  behaviour_not_run: Its behaviour cases were not run.
  items_missing: Some of the baseline's tests were not run.
  breaks_a_check: The skill makes the agent fail a check that it otherwise passes.
  may_break_a_check: The skill may make the agent fail a check that it otherwise passes.
  unknowns: Some checks have no verdict, and they could change the decision.
  rests_on_drafts: The result rests on tests that a model drafted, and that nobody has accepted.
  judge_overruled: Last time, people failed work that this judge had passed, and nobody has reviewed this run.
  wide_range: There are so few results that its true grade could still be a D.
  got_worse: It has got worse since an earlier run, which is a regression.
  maybe_worse: It may have got worse since an earlier run, though that may be luck.
  no_gain: The agent does no better with it than without.
  target_missed: It does not load reliably for the right requests, and only for those.
  behaviour_fails: Its instructions no longer ask for something that you test for.
  overfitted: It improved on the cases you saw, and got worse on the hidden ones.
  unfinished: A part of the test could not be measured, so it is unfinished.
  hindered: The agent lacked something that it needed, so the test was not fair.
  probes_hindered: It missed some requests, but without a hook that its users have, so the test was not fair.
  health_check_only: This was only the quick health check.
  some_tags_only: Only the rows with certain tags were tested.
  proxy_only: Only a small local model has tried it, and your users' model may behave otherwise.
  gain_unsure: The results do not yet tell whether it helps.
  no_baseline: Its work was not compared with work done without it.
  one_sided_queries: The test requests are all of one kind, so they cannot show whether it loads only when it should.
  partial_score: A part of the skill was not tested.
  awaits_people: Some outputs still wait for a person's score.
unmeasured:
  trigger: queries, to test when it loads
  compliance: cases run by evallib, to test whether it is followed
  quality: cases with checks, to test its work
baseline:
  without_skill: no skill
  old_skill: the old version
arm:
  with_skill: with the skill
  without_skill: without the skill
  old_skill: with the old version
  skill_listed: with the skill only offered
  always_on: with it in CLAUDE.md
check:
  regex: "{place} matches {values:, }"
  not_regex: "{place} does not match {values:, }"
  contains: "{place} contains {values:, }"
  contains_any: "{place} contains one of {values:, }"
  not_contains: "{place} does not contain {values:, }"
  sections: "{place} has the sections {values:, }"
  length: "{place} has {bounds}"
  json: "{place} is valid JSON"
  json_schema: "{place} fits its JSON Schema"
  csv: "{place} is a table with the expected rows and columns"
  file_exists: The file {check.file} exists
  no_file: There is no file {check.file}
  time_limit: The task takes {bounds} seconds
  tool_used: The agent uses {check.tool} {values:, } {bounds}
  tool_order: The agent uses {tools[0]} before {tools[1]}
  script: The command `{check.command}` succeeds
value:
  trigger: should load
  skip: should not load
  borderline: undecided
column:
  assertion: check
  name: case
  run: try
  runs: trials
  expect: label
  rate: how often it loaded
  fired: loads
  measured: probes
  compared_rate: checks passed
  pass_rate: checks passed
  delta: gain from the skill
  ungraded: no verdict
  answer: answer
  true_negative_rate: kept out
  true negative rate: kept out
  execution_yes: yeses of five
  compliance_from: measured by
  input_tokens: tokens read
  output_tokens: tokens written
  cost_usd: US dollars
  requests: calls
  unrelated_tokens: tokens added to an unrelated request
# Each stands under any table that has the word, as a column or as a result.
term:
  recall: Recall is the share of the requests meant for the skill that loaded it.
  true_negative_rate: “Kept out” (true negative rate) is the share of others that did not load it.
  true negative rate: “Kept out” (true negative rate) is the share of others that did not load it.
  marginal: A marginal pass went the wrong way about a third of the time or more.
  miss: A miss is a request that should have loaded the skill, and did not.
  false trigger: A false trigger is a request that loaded the skill, and should not have.
  false triggers: A false trigger is a request that loaded the skill, and should not have.
  flaky: A flaky check passes on some tries and fails on others.
  outlier: An outlier took three times the usual time or tokens, or more.
  hindered: A hindered trial lacked something that it needed. It counts, but no answer may rest on its failures.
  tokens: Tokens are the pieces of text that a model is paid by.
  departures: A departure is a step that the agent skipped, swapped or added.
  blocking_drift: Blocking drift is where the example conversation no longer matches the instructions.
  rival: A rival is another skill that the agent could have loaded.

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

grade:
  question: What grade?
  none: No grade
  nothing: Nothing was measured that a score could rest on.
  headline: "{grade} · {rate:points.1f} of 100"
  marked: "{grade} · {rate:points.1f} of 100 ({marks:, })"
  meaning: Grades run from S, the best, through A to D. An A takes {least:g} points.
  unfinished: The run is unfinished, so this grade may change.
  partial: Partial means that a part of the skill was not tested.
  provisional: Provisional means that people's scores are still to come.
health:
  passed: The health check passed.
  failed: The health check failed.
  short: It had less than its five queries and a trial.
trigger:
  question: Does it load when it should?
  manual: The agent is not offered it, so no request can load it.
  nothing: No request was tested.
  headline: "It loaded for {hits} of the {positives:# request} meant for it"
  detail: Of the {negatives:# request} not meant for it, it wrongly loaded for {false}.
  stays-out: It stayed out of the {negatives:# request} not meant for it.
  one-sided: No request tested whether it stays out when it is not wanted.
  range: On new requests meant for it, it could load for {recall.low:.0%} to {recall.high:.0%}.
  target: "{name} is {rate.value:.0%}, under the target of {target:.0%}"
  tier: it loads {rate.value:.0%} of the time when it is wanted, and {tier} skills need over {bar:.0%}
  missed: "A target is missed: {missed}."
followed:
  question: Is it followed?
  nothing: There is no graded record of the agent using the skill.
  headline: It scores {rate:points.0f} of 100 for being followed
  documents: "{passed} of {cases:# behaviour case} pass"
  and-documents: "{documents}."
  path: That compares what the agent did with the steps that you listed. It could be {rate.low:points.0f} to {rate.high:points.0f} on other tasks.
  no-path: You listed no steps to follow, so a model judged how each task was done. It could be {rate.low:points.0f} to {rate.high:points.0f} on other tasks.
  lenient: The local judge often approves of poor work.
gain:
  question: Is it better than {baseline:baseline}?
  nothing: No case was graded on both sides, so there is nothing to compare.
  no-answer: No answer yet
  withheld: >-
    Some results are unknown, and could make the difference anything from {rate.least:points+z.0f} to
    {rate.most:points+z.0f} points. The answer turns on them, so it is withheld.
  rates: It passed {ours:.0%} of checks with the skill, and {theirs:.0%} with {baseline:baseline}.
  cases: It did better on {better} and worse on {worse} of {delta.n:# case}.
  ranges: >-
    Allowing for luck, the difference is {here.low:points+z.0f} to {here.high:points+z.0f} points on
    these cases, and could be {new.low:points+z.0f} to {new.high:points+z.0f} on new ones.
  left-out: "That leaves out {count:# check} which only an agent with the skill could pass. To count one, give it `arm: both`."
  tokens: It changes the cost of a task by {tokens:+z,.0f} tokens.
  seconds: It changes the time by {seconds:+z.0f} seconds.
  points: >-
    {gain.value:points+z.0f} points (could be {gain.low:points+z.0f} to {gain.high:points+z.0f};
    sample of {gain.n})
  no-cost: Its cost in tokens was not recorded.
  worth: The gain is worth that cost.
  not-worth: The gain is small for that cost.
  free: It uses no extra tokens.
settle:
  probably: About {forecast.more_trials:# more trial}{price} should settle it. {how}
  maybe: >-
    {forecast.more_trials:# more trial}{price} have about a {forecast.chance:.0%} chance of settling
    it. {how} More cases would help too: `evallib grow` drafts them.
  cost: ", costing ${cost:.2f},"
  resume: Add `--resume --until-sure` to your `evallib run` command.
  run: Use `evallib run SKILL --until-sure`.
  cases: More trials of these cases are unlikely to settle it. Add cases, which `evallib grow` drafts.
  last-look: >-
    If it helps on these cases at all, it is by no more than {most.high:points.0f} points. To look for
    a smaller gain, add cases, which `evallib grow` drafts.
  deterministic: >-
    This model would only repeat itself, so more trials cannot settle it. Add cases, which
    `evallib grow` drafts.
answer:
  better: Better {scope}, by {gain:points.0f} points
  worse: Worse {scope} ({gain:points+.0f} points)
  same: The same {scope}
  unsure: Not sure yet
scope:
  new_cases: on these cases and on new ones like them
  these_cases: on these cases
lack:
  hindered: >-
    {trials:# trial} lacked {need.label}. Of those, {hindered} failed a check, which may be for
    that reason alone. {cure}
  harmless: "{trials:# trial} lacked {need.label}, though no check failed there. {cure}"
  probes: "The requests were asked without {need.label}, and the misses may be for that reason alone. {cure}"
  replies: >-
    In {title}, the agent called {name} in ways that no reply matched. Fill in what it should answer,
    and add these entries to its `replies`, under `{field}`. A reply with no `when` answers every call.
sure:
  question: How sure is that?
  firm: The grade is firmly {best}
  range: The true grade could be {worst} to {best}
  score: The score could be {score.low:points.0f} to {score.high:points.0f}.
  score-here: >-
    On these cases the score could be {here.low:points.0f} to {here.high:points.0f}, and on new ones
    {score.low:points.0f} to {score.high:points.0f}.
  drafted-cases: A model drafted {count} of the cases, and nobody has checked them.
  basis: It rests on {queries:# query} and {cases:# case}.
  drafted: A model labelled {count} of the queries, and nobody has checked them.
  ungraded: "There was no verdict {count:# time}. No answer rests on how those would have gone."
model:
  question: Which model said so?
  unknown: Not recorded
  proxy: It is only a proxy, or stand-in, for Claude, which may behave otherwise.
  address: It was served from a custom address.
  same-judge: The same model judged.
  judges: Judged by {judges:, }.

misfire:
  words: "Shared words: {shared:quoted}. Missing: {missing:quoted}."
  rival: "{rival} loaded at {rate:.0%}."
cure:
  name: Make the skill's name say what it is for. Rewording the description will not help here.
  on-host: "Check this on a real host first. If it happens there too: {cure}"
  listing: Shorten the descriptions or install fewer skills. Rewording will not help.
  cut: Move its words into the first {room:,} characters.
  rival: >-
    {rival} was loaded instead. Say in the description that requests about {words:quoted} belong
    here, or relabel the query.
  language: Add a sentence in {language}, with words such as {words:quoted}.
  outright: The words are there. Say outright when to use the skill.
  wording: "Add the users' wording to the description: {words:quoted}."
  exclusion: Say in the description that the skill is not for this kind of request.
  verb: Name the input and the output beside “{verb}”, and say that it is not for this kind of request.
  keywords: Say what the skill does with {words:quoted}, and that it is not for this kind of request.
  narrow: Name the input and the output more narrowly, and say that it is not for this kind of request.
  check-label: "A model gave the label, so check that first. If it is right: {cure}"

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

lacks:
  quick: A health check sees only a part of the suite. A full run says what it lacks.
  cases: "{count:# more case}, to tell a gain from luck."
  assertions: Assertions for {count:# case}. Write them after reading the first outputs.
  path: >-
    A golden path, which lists the steps that the agent should take. Until there is one, a model
    judges whether the skill is followed.
  starter: "Queries for a starter set of five with each label: {short:, }."
  trigger: "{count} more (should trigger)"
  skip: "{count} more (should not)"
  borderline: "{count} more (borderline)"
  balance: "Balance: {positives} positives to {negatives} negatives, where 1:1 is the aim."
  kinds: "Queries of these kinds, or a `kind` on those that are: {kinds:, }."
  scenario: "More {scenario} scenarios: {share:.0%} of the set, where {aim:.0%} is the aim."
  language: Queries in {language}, which the description is written in.
  review: A person's review of {count:# model-labelled query}.

shell:
  "off": "**The shell was off**, as the machine had no sandbox. No script could run."
  unsafe: Commands ran **with no sandbox**, so a trial could read the suite and the skill.
  sandbox: Any commands ran in a {kind} sandbox.
loading:
  loaded: When only offered, the skill was loaded in {loaded} of trials.
  no-value: It adds nothing even when it is loaded, so **fix the body**.
  lost: >-
    Of the {value.value:points.0f} points that it adds, **{share_lost:.0%} are lost** by not loading
    it (the loss could be {lost.low:points+.0f} to {lost.high:points+.0f} points). Even when it is
    loaded, {failing:.0%} of checks fail.
  fix: So **fix the {fix}** first.
  no-fix: Neither needs fixing.
placement:
  question: Skill, or CLAUDE.md?
  skill: Keep it a skill
  always_on: Put it in CLAUDE.md
  unsure: Not sure yet
  rates: It passed {skill:.0%} of checks as a skill, and {memory:.0%} with its body in CLAUDE.md.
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
against:
  rate: This run and that on {other} agree on **{agreement}**.
  stands-in: One can stand in for the other on this suite.
  close: That is close, but {agreement.rate.n:# query} cannot show it firmly.
  differs: "**One cannot stand in for the other.**"
  changed: The skill differs between the runs, which may explain some of it.
people:
  sample: On the outputs drawn at random, judge and people agree on **{judge_on_sample}**.
  all: On all that was reviewed, hardest first, they agree on {judge_on_all}.
  between: People agree with each other on **{between_people}**.
  unit: >-
    The sample counts cases, since verdicts on one case err together. Kappa is 1 for perfect
    agreement, and 0 for no more than chance.
  false-passes: "**The judge passed {false_passes:# verdict} that people failed.**"

tuning:
  adopt: "**Adopt the rewrite.**"
  promising: "**The rewrite is promising, but unconfirmed.**"
  keep: "**Keep what you have.**"
  unfinished: "**This tuning is unfinished.**"
  interrupted: >-
    There is no decision yet, because {cause}. Finished work is kept: carry on with --resume.
  none-tried: No improvement was shown. No rewrite was tried, as {stopped}.
  none-ahead: No improvement was shown. No rewrite beat the original on the requests that it had not seen.
  overfitted: >-
    No improvement was shown. The rewrite did better on the requests that it learnt from, and
    worse on the others, which is overfitting.
  fresh: >-
    {gain:points+.0f} points on {queries:# request} that the rewriter never saw (luck alone would do
    as well {p:chance} of the time)
  confirmed: The rewrite gained {fresh}.
  unconfirmed: >-
    The rewrite is ahead by {fresh}, but the queries are too few to confirm it. About {more} more
    such requests would settle it.
  not-shown: No improvement was shown. The best rewrite scored {fresh}.
  fell-behind: >-
    No improvement was shown. The best rewrite scored {fresh}, and it fell behind on train or test.
  steals: >-
    The best rewrite is ahead on this skill's queries, but it steals {count} of its rivals', such
    as “{first.text:clip 60}” from {first.rival}.
  power: >-
    The result will be checked on {count:# request} that the rewriter never sees. So few can confirm
    only a gain of about {gain} points or more.
  no-power: >-
    Only {count:# request} can be kept from the rewriter to check its work. That is too few to
    confirm any gain, so the best outcome is “promising”.
  draft-more: To have a model draft enough of them first, add --grow.
  model-labels: >-
    That rests on a model's labels for {count:# drafted query}, such as “{first:clip 60}”. Check
    them in the report, or add --resume at a terminal to be asked.
  proxy: That is on a local model, and is not yet confirmed on a real host.
  chart: >-
    Each dot is a description, and the lines follow the best of each round. Train going up while
    validation goes down means that a rewrite only learnt its examples.
  unchanged: SKILL.md is unchanged.
  how-to-apply: >-
    SKILL.md is unchanged. To write the rewrite into it, at no further cost, {how}.
  applied: SKILL.md now has the new description. The old file is SKILL.before.md, beside this report.

stopped:
  because: The search stopped because {cause}.
  rounds: the rounds are used up
  compared: the candidates were compared
  own-version: your own version was compared
  target: the target is met
  no-failures: no train query fails, so there is nothing more to learn from
  no-gain: "{rounds} rounds brought no gain on validation"
  no-edits: the model had no new edit to propose
  unfinished: "{cause}"

apply:
  adopt-command: add --resume --apply
  promising-command: add --resume --apply --accept-promising
  adopt-notebook: set apply to True in the parameters, and run all cells again
  promising-notebook: set apply and accept_promising to True in the parameters, and run all cells again

body:
  adopt: "**Adopt the new version.**"
  search: >-
    Some edits may leave out a passage whose checks pass even with no skill. A model proposed the
    others, from the passages that fail, people's comments and what the agent did. Each was tried on
    the open cases, which are the test tasks that the model may see. It was accepted if more checks
    passed, or if as many passed and the skill got shorter. A passage could also go if the fall was
    small enough to be luck.
  removed: >-
    The new version leaves out “{text:clip 200}”, which saves about {edit.tokens_saved:# token}. Its
    checks pass even with no skill, and without it the open cases did as well, allowing for luck.
  not-short-enough: >-
    The new version did as well on {here.n:# unseen case} ({held}). But its body is only
    {saving:.1%} shorter, and it takes {least:.0%} to be adopted for that alone.
  held: >-
    {here.value:points+z.0f} points. Allowing for luck, that is {here.low:points+z.0f} to
    {here.high:points+z.0f} on those cases, and could be {new.low:points+z.0f} to
    {new.high:points+z.0f} on new ones
  held-rates: >-
    On the {count} held-out cases, the share of checks passed went from {before.value:.0%} to
    **{after.value:.0%}**. So few cases cannot show that an edit is good for every kind of task.
  size: >-
    The body went from {before:,} to {after:,} bytes, and the cost of a task changed by
    **{tokens:+z,.0f} tokens**.
  better: The new version did better on {here.n:# unseen case}, by {held}.
  shorter: The new version did as well on {here.n:# unseen case} ({held}), and its body is {saving:.0%} shorter.
  same: "No improvement was shown. The new version did the same on {here.n:# unseen case}: {held}."
  worse: "The new version did worse on {here.n:# unseen case}: {held}."
  unsure: "No improvement was shown. On {here.n:# unseen case}, the change could be luck: {held}."
  nothing: No edit helped on the open cases, so the hidden ones were not used.
  identical: The candidate's body and files are the same as the skill's.
  withheld: Some results are unknown, and the answer turns on them, so it is withheld.
  less-followed: The agent follows the new version less well than the original.
  unscored: Only a person can score some of the checks, so a tuning cannot show that they still pass.
  checks-lost: The new version loses {count:# check} that the original passes, such as {first}.
  forbidden: The new version did something that you forbade more often than the original.
  open-worse: The new version did worse than the original on the open cases.
  rules-lost: The new version fails {count:# behaviour check} that the original passes.
  drafted: A model drafted {count} of the hidden cases, and nobody has checked them.
  uses: These hidden cases have now decided {count:# tuning}.
  unchanged: The skill is unchanged.
  how-to-apply: The skill is unchanged. To write this into it, at no further cost, {how}.
  applied: The skill now has the new version. The old files are in before/, beside this report.

crowding:
  together: >-
    With a budget of {budget:,} characters, **{count} of the {of} skills** are listed by name alone
    ({names:quoted}). With the {small_budget:,} of a 200k context, it would be {in_small}.
  neighbours: >-
    Installed all at once, **{count} of the {of} skills** would be listed by name alone. So each was
    measured among its nearest rivals, as many as fit.
fix:
  unlisted: "{count:# skill} listed by name alone"
  listing: >-
    Shorten descriptions or install fewer skills: no wording of theirs can help. They are
    {names:clip 400}.
  takes: "It takes {count:# request} of others: exclude what {victim} does."
  loses: "It misses {count} of its {of:# request}: say in both descriptions where it ends and {winner} begins."
  misses: "It misses {count} of its {of:# request}: add its users' wording."
  fires: "It loads for {count} of the {of} requests that it should keep out of: say what it is not for."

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
models:
  unneeded: >-
    {model} does not need {skill}: without it, that model does as well as {helped} does with it.
  maybe-unneeded: >-
    {model} may not need {skill}: so far it does as well without it, and as well as {helped} does
    with it. More trials would tell.
  no-help: "{skill} helps {helped}, but not {model}."
  matches: >-
    {cheap} with {skill} matches or beats {dear} without it ({gain:points+z.0f} points on these
    cases), at {share:.0%} of the cost.
  may-match: >-
    {cheap} with {skill} may match {dear} without it, at {share:.0%} of the cost. The difference so
    far is {gain:points+z.0f} points, and more trials would make that surer.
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
  incomplete: This run is incomplete. Finish it with --resume.
  baseline-incomplete: The baseline is incomplete. Finish it, or choose another.
  other-skill: The baseline is of {old.skill}, not {new.skill}.
  other-model: >-
    It was measured on {new.model} ({new.backend}), and the baseline on {old.model} ({old.backend}).
    Measure the baseline again.
  other-judge: It was judged by {new.judge_model}, and the baseline by {old.judge_model}. Grade one again.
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
use:
  all: all requests
  alike: the requests worded like the suite's positives
  nothing: The transcripts hold none of {over}, so there is no rate.
  rate: It fired on {rate} of {over}, and {expected:.0%} was expected.
  within: That is within {drift:.0%}.
  "off": "That is over {drift:.0%} off: evaluate it again."
  chance: With so few requests, it may be chance.
