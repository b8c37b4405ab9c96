# What trials lacked, and what further arms show.

lack:
  hindered: >-
    {trials:# trial} lacked {need.label}. Of those, {hindered} failed a check, which may be for
    that reason alone. {cure}
  harmless: "{trials:# trial} lacked {need.label}, though no check failed there. {cure}"
  probes: "The requests were asked without {need.label}, and the misses may be for that reason alone. {cure}"
  replies: >-
    In {title}, the agent called {name} in ways that no reply matched. Fill in what it should answer,
    and add these entries to its `replies`, under `{field}`. A reply with no `when` answers every call.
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
