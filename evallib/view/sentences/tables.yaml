# Names of arms, checks, columns and values, and what their terms mean.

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
  probes: requests
  linking: tying checks to passages
figure:
  trigger: loading when wanted and only then
  compliance: being followed
  quality: the quality of the work
  overall: the whole score
picture:
  checks: Checks passed on the average case
  cases: This rests on {count:# case}. A case is a test task, and a check is one thing that its result must have.
  earlier: with the skill, in {name}
  alone: There is nothing to compare it with.
  unknowns: Some results are unknown, so these figures may be off.
  requests: Requests that loaded the skill
  trigger: "{loaded} of the {count} meant for it"
  skip: "{loaded} of the {count} not meant for it"
column:
  assertion: check
  name: case
  run: trial
  arm: tested
  query: request
  stage: spent on
  runs: trials
  expect: label
  rate: how often it loaded
  fired: loads
  measured: times asked
  compared_rate: checks passed
  pass_rate: checks passed
  mean_own_rate: checks passed with the skill on the average case
  noes: questions answered no
  better: the judge preferred the output
  first_failed: first failed check
  is_written: the skill asks for it
  live: the agent did it
  live_evidence: what it did
  delta: gain from the skill
  ungraded: no verdict
  true_negative_rate: kept out
  true negative rate: kept out
  input_tokens: tokens read
  output_tokens: tokens written
  cost_usd: cost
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
  flaky: A flaky check passes on some trials and fails on others.
  outlier: An outlier took three times the usual time or tokens, or more.
  hindered: A hindered trial lacked something that it needed. It counts, but no answer may rest on its failures.
  tokens: Tokens are the pieces of text that a model is paid by.
  departures: A departure is a step that the agent skipped, swapped or added.
  blocking_drift: Blocking drift is where the example conversation no longer matches the instructions.
  rival: A rival is another skill that the agent could have loaded.
spent: It cost ${cost:,.2f} in all, for {calls:# call} to a model.
sum:
  part: "{name} is {rate:.0%}, and counts for {share:.0%}"
  whole: >-
    The score is **{score:points.1f} of 100, which is grade {grade}** ({scale:, }).
    It is an average, in which {parts:; }.
  quality: >-
    Quality counts each check of the skill's own trials, with any scores that people gave. The figure at
    the top counts each case instead, so the two can differ.
