# The index of several runs.

index:
  do_not_ship: Do not ship {which} yet.
  not_run: Could not run {which}.
  not_sure: Not sure yet about {which}.
  ship: Ship {which}.
  nothing: Nothing was run.
  some: "{count:,} of the {of:,}"
  all: all {of:,}
  both: both
  skills: "{some} skills"
  models: "{skill} on {some} models"
  runs: "{some} runs"
  worst: Start with {name}.
  no-fault: No fault or doubt stands against any of them.
  rest: "The rest: {counts:, }."
  rest-not_run: "{count:,} not run"
  rest-not_sure: "{count:,} not sure yet"
  rest-ship: "{count:,} ready to ship"
  more-do_not_ship: "{count:,} more not to ship yet"
  more-not_run: "{count:,} more that could not be run"
  more-not_sure: "{count:,} more that are not sure yet"
  more-ship: "{count:,} more that can ship"
models:
  work: does better work with {skill}
  loading: is better at loading {skill} for the right requests
  better: "**{leader}** {task} than {others:, }."
  same: "Neither {leader} nor {others:, } {task} than the other."
  unsure: >-
    These results cannot tell whether {leader} or {others:, } {task}.
  still-not: Even so, do not ship it on {leader} yet.
  judges: Their work was graded by different judges. For a fair comparison, name one with `--judge-model`.
  unneeded: "{model} does not need the skill: without it, that model does as well as {helped} does with it."
  maybe-unneeded: >-
    {model} may not need the skill: so far it does as well without it, and as well as {helped} does
    with it. More trials would tell.
  no-help: The skill helps {helped}, but not {model}.
  matches: "{cheap} with the skill matches or beats {dear} without it, at {share:.0%} of the cost."
  may-match: >-
    {cheap} with the skill may match {dear} without it, at {share:.0%} of the cost. More trials would
    make that surer.
  wins: "**{model}** does best on {count:,} of the {of:,} skills."
  no-winner: On {count:,} of the {of:,} skills, no model is shown to be best.
