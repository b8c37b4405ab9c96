# The searches for a better description and a better body.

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

# A proposed edit.
badge:
  open: open
  outdated: outdated
  refused: refused
  accepted: accepted
  rejected: rejected
  kept: kept
  dropped: dropped
  better: "tried: better"
  worse: "tried: worse"
  same: "tried: the same"
  unsure: "tried: not sure yet"
  withheld: "tried: could be worse"
clash:
  open: It clashes with edit {number}, which changes the same words. Take only one of the two.
  accepted: It clashes with edit {number}, which has already changed the same words.
