# The decision, its reasons, and the answers that support it.

as-is: "{text}"
not-measured: Not measured
not-applicable: Not applicable
gaps: "{gaps:gaps}"
carried: "Carried over from {source}, and not measured again: {count:# {what}}."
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
