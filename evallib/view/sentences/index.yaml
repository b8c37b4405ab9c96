# The index of several runs.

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
