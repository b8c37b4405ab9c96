# Why a request went wrong, what a suite lacks, and the catalogue.

crowded-out: >-
  The description was not seen: {skills} skills overflow the {room:,} characters that the host's
  listing has for them, so this one was listed by name alone.
name-only: Only the name was tested, since this host shows its model no description.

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

against:
  rate: This run and that on {other} agree on **{agreement}**.
  stands-in: One can stand in for the other on this suite.
  close: That is close, but {agreement.rate.n:# query} cannot show it firmly.
  differs: "**One cannot stand in for the other.**"
  changed: The skill differs between the runs, which may explain some of it.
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

use:
  all: all requests
  alike: the requests worded like the suite's positives
  nothing: The transcripts hold none of {over}, so there is no rate.
  rate: It fired on {rate} of {over}, and {expected:.0%} was expected.
  within: That is within {drift:.0%}.
  "off": "That is over {drift:.0%} off: evaluate it again."
  chance: With so few requests, it may be chance.
